slicerMacroBuildScriptedModule(
  NAME HeadNeckSeg
  SCRIPTS
    HeadNeckSeg.py
    HeadNeckSegLib/__init__.py
    HeadNeckSegLib/lesion_editing.py
    HeadNeckSegLib/lesion_section.py
    HeadNeckSegLib/logic.py
    HeadNeckSegLib/self_test.py
    HeadNeckSegLib/widget.py
  RESOURCES
    Resources/Icons/HeadNeckSeg.png
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT HeadNeckSeg.py)
endif()
