cmake_minimum_required(VERSION 3.28)

# CTK byte-compiles the scripts through FindPythonInterp, which newer policies remove.
cmake_policy(SET CMP0148 OLD)

project(OncoSlice)

# The addresses all follow from scm_url in OncoSlice.json, which is empty until the project is published.
file(READ OncoSlice.json _entry)
string(JSON _repository GET "${_entry}" scm_url)
string(JSON _revision GET "${_entry}" scm_revision)
if(_repository)
  string(REGEX REPLACE "\\.git$" "" EXTENSION_HOMEPAGE "${_repository}")
  set(_files "${EXTENSION_HOMEPAGE}/raw/${_revision}")
  set(EXTENSION_ICONURL "${_files}/Resources/OncoSlice.png")
  set(EXTENSION_SCREENSHOTURLS "${_files}/docs/images/glioseg.png")
endif()
set(EXTENSION_CONTRIBUTORS "OncoSlice contributors")
set(EXTENSION_DESCRIPTION "Cancer imaging research: glioma and residual tumor on MRI, lesions on PET/CT, adapting a model to another modality, motion blur in mammograms, and any nnU-Net or MONAI model, for one patient or a cohort. Not a medical device.")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE.txt")
set(EXTENSION_README_FILE "${CMAKE_CURRENT_SOURCE_DIR}/README.md")
set(EXTENSION_DEPENDS "PyTorch")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})
if("${Slicer_VERSION_MAJOR}.${Slicer_VERSION_MINOR}" VERSION_LESS "5.12")
  message(FATAL_ERROR "OncoSlice needs Slicer 5.12 or later.")
endif()

# The engine and its bundled models. They are no module, but are installed beside the modules.
file(GLOB_RECURSE _engine_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "oncoslice/*")
list(FILTER _engine_files EXCLUDE REGEX "/(__pycache__/|\\.)")
set(_engine_scripts ${_engine_files})
list(FILTER _engine_scripts INCLUDE REGEX "\\.py$")
list(REMOVE_ITEM _engine_files ${_engine_scripts})
slicerMacroBuildScriptedModule(
  NAME OncoSliceEngine
  SCRIPTS ${_engine_scripts}
  RESOURCES ${_engine_files} Resources/Scripts/OncoSliceHeadless.py
  )

add_subdirectory(GlioSeg)
add_subdirectory(CrossModaUDA)
add_subdirectory(MammoBlur)
add_subdirectory(HeadNeckSeg)
add_subdirectory(ModelRunner)
## NEXT_MODULE

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
