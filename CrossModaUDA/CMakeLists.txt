slicerMacroBuildScriptedModule(
  NAME CrossModaUDA
  SCRIPTS
    CrossModaUDA.py
    CrossModaUDALib/__init__.py
    CrossModaUDALib/adapt_section.py
    CrossModaUDALib/logic.py
    CrossModaUDALib/review_section.py
    CrossModaUDALib/self_test.py
    CrossModaUDALib/widget.py
  RESOURCES
    Resources/Icons/CrossModaUDA.png
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT CrossModaUDA.py)
endif()
