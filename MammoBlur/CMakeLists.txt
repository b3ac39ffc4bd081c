slicerMacroBuildScriptedModule(
  NAME MammoBlur
  SCRIPTS
    MammoBlur.py
    MammoBlurLib/__init__.py
    MammoBlurLib/exam.py
    MammoBlurLib/hanging.py
    MammoBlurLib/logic.py
    MammoBlurLib/self_test.py
    MammoBlurLib/train_section.py
    MammoBlurLib/widget.py
  RESOURCES
    Resources/Icons/MammoBlur.png
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT MammoBlur.py)
endif()
