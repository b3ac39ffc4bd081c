slicerMacroBuildScriptedModule(
  NAME GlioSeg
  SCRIPTS
    GlioSeg.py
    GlioSegLib/__init__.py
    GlioSegLib/correction.py
    GlioSegLib/logic.py
    GlioSegLib/self_test.py
    GlioSegLib/widget.py
  RESOURCES
    Resources/Icons/GlioSeg.png
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT GlioSeg.py)
endif()
