slicerMacroBuildScriptedModule(
  NAME ModelRunner
  SCRIPTS
    ModelRunner.py
    ModelRunnerLib/__init__.py
    ModelRunnerLib/logic.py
    ModelRunnerLib/self_test.py
    ModelRunnerLib/widget.py
  RESOURCES
    Resources/Icons/ModelRunner.png
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ModelRunner.py)
endif()
