# Builds the C++ library and yolo-detect, with each back end whose SDK it finds. See docs/cpp.md.
cmake_minimum_required(VERSION 3.18)
project(yolo_deploy VERSION 0.1.0 LANGUAGES CXX)

option(YOLO_DEPLOY_SANITIZE "Check addresses and undefined behaviour" OFF)
option(YOLO_DEPLOY_LIBFUZZER "With clang, let libFuzzer drive fuzz-parsers" OFF)
option(YOLO_DEPLOY_TESTS "Build the programs that the tests and the timing run" OFF)
option(YOLO_DEPLOY_REQUIRE_CLI "Fail unless yolo-detect can be built and run .onnx files" OFF)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
# Fused multiply-adds would change the rounding of the resize.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off>")
if(YOLO_DEPLOY_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitizers}>")
  add_link_options(${sanitizers})
endif()
if(YOLO_DEPLOY_LIBFUZZER)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=fuzzer-no-link>")
endif()

set(KERNELS ${PROJECT_SOURCE_DIR}/../plugins)
include(cmake/onnxruntime.cmake)
include(${KERNELS}/tensorrt.cmake)
find_package(nlohmann_json 3.6 REQUIRED)
find_package(OpenCV QUIET COMPONENTS core imgcodecs)

# The code that needs no SDK is compiled once, for the library and for the tests.
add_library(yolo_deploy_core OBJECT
  src/antialias.cpp src/onnx_file.cpp src/outputs.cpp src/preprocessing.cpp src/resize.cpp
  src/results.cpp src/spec.cpp
  src/detect_task.cpp src/obb_task.cpp src/pose_task.cpp src/segment_task.cpp)
target_compile_features(yolo_deploy_core PUBLIC cxx_std_17)
target_include_directories(yolo_deploy_core PUBLIC include src ${KERNELS})
target_link_libraries(yolo_deploy_core PRIVATE nlohmann_json::nlohmann_json)

add_library(yolo_detect_text OBJECT EXCLUDE_FROM_ALL cli/arguments.cpp cli/report.cpp cli/rle.cpp)
target_compile_features(yolo_detect_text PUBLIC cxx_std_17)
target_include_directories(yolo_detect_text PUBLIC cli include src)
target_link_libraries(yolo_detect_text PRIVATE nlohmann_json::nlohmann_json)

add_library(yolo_deploy SHARED src/classifier.cpp src/detector.cpp src/model.cpp)
add_library(yolo_deploy::yolo_deploy ALIAS yolo_deploy)
target_compile_features(yolo_deploy PUBLIC cxx_std_17)
target_include_directories(yolo_deploy PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(yolo_deploy PRIVATE yolo_deploy_core)
target_link_options(yolo_deploy PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(yolo_deploy yolo_deploy_core PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON POSITION_INDEPENDENT_CODE ON)
# Raise SOVERSION when a public structure changes, so that no older program loads this library.
set_target_properties(yolo_deploy PROPERTIES PUBLIC_HEADER include/yolo_deploy.hpp SOVERSION 1)

set(onnxruntime_state "not built; set ONNXRUNTIME_ROOT")
if(ONNXRUNTIME_INCLUDE_DIR AND ONNXRUNTIME_LIBRARY)
  set(with_onnxruntime ON)
  set(onnxruntime_state "built with ${ONNXRUNTIME_LIBRARY}")
  target_sources(yolo_deploy PRIVATE src/onnx_runner.cpp)
  target_compile_definitions(yolo_deploy PRIVATE YOLO_DEPLOY_WITH_ONNXRUNTIME)
  target_include_directories(yolo_deploy SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  target_link_libraries(yolo_deploy
    PRIVATE ${ONNXRUNTIME_LIBRARY} PUBLIC ${ONNXRUNTIME_CXX_RUNTIME})
endif()

set(tensorrt_state "not built; it needs TENSORRT_ROOT and nvcc")
if(TENSORRT_INCLUDE_DIR AND TENSORRT_LIBRARY AND (CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX}))
  set(with_tensorrt ON)
  set(tensorrt_state "built with ${TENSORRT_LIBRARY}")
  add_subdirectory(${KERNELS} plugins)
  find_package(CUDAToolkit REQUIRED)
  target_sources(yolo_deploy PRIVATE
    src/engine.cpp src/mask_cropper.cpp src/pipeline.cpp src/staging.cpp)
  target_compile_definitions(yolo_deploy PRIVATE YOLO_DEPLOY_WITH_TENSORRT)
  target_link_libraries(yolo_deploy PRIVATE yolo_deploy_kernels ${TENSORRT_LIBRARY})
endif()

set(cli_state "not built; it needs OpenCV's imgcodecs")
if(OpenCV_FOUND)
  set(cli_state "built with OpenCV ${OpenCV_VERSION}")
  add_executable(yolo-detect cli/images.cpp cli/known_leaks.cpp cli/main.cpp)
  target_link_libraries(yolo-detect PRIVATE yolo_deploy yolo_detect_text opencv_core opencv_imgcodecs)
  install(TARGETS yolo-detect)
endif()

message(STATUS "ONNX Runtime back end: ${onnxruntime_state}")
message(STATUS "TensorRT back end and plugins: ${tensorrt_state}")
message(STATUS "yolo-detect: ${cli_state}")
if(NOT with_onnxruntime AND NOT with_tensorrt)
  message(FATAL_ERROR "No back end can be built. Pass -DONNXRUNTIME_ROOT or -DTENSORRT_ROOT.")
elseif(YOLO_DEPLOY_REQUIRE_CLI AND NOT (OpenCV_FOUND AND with_onnxruntime))
  message(FATAL_ERROR "YOLO_DEPLOY_REQUIRE_CLI needs both OpenCV and ONNX Runtime.")
endif()

if(YOLO_DEPLOY_TESTS)
  add_subdirectory(tests)
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/yolo_deploy)
install(TARGETS yolo_deploy EXPORT yolo_deploy)
install(EXPORT yolo_deploy NAMESPACE yolo_deploy:: FILE yolo_deploy-config.cmake
        DESTINATION ${package})
write_basic_package_version_file(yolo_deploy-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/yolo_deploy-config-version.cmake DESTINATION ${package})
