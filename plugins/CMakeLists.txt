# cmake -S plugins -B DIR -DTENSORRT_ROOT=... builds DIR/libyolo_deploy_plugins.so. This folder
# needs nothing outside itself, because the serving packages copy it.
cmake_minimum_required(VERSION 3.18)
project(yolo_deploy_plugins LANGUAGES CXX)

include(tensorrt.cmake)
if(NOT TENSORRT_INCLUDE_DIR)
  message(FATAL_ERROR "TensorRT's headers were not found. Pass -DTENSORRT_ROOT=DIR, the folder "
                      "that holds include/NvInferRuntime.h.")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Turing to Hopper, with Jetson Orin. Later GPUs compile the PTX of 90 when they load it.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 87-real 90 CACHE STRING "The GPUs to compile for")
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

# The embedding library in cpp/ links this too.
add_library(yolo_deploy_kernels STATIC launch.cu plugins.cpp)
target_include_directories(yolo_deploy_kernels PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(yolo_deploy_kernels SYSTEM PUBLIC ${TENSORRT_INCLUDE_DIR})
target_link_libraries(yolo_deploy_kernels PUBLIC CUDA::cudart_static)
target_compile_features(yolo_deploy_kernels PUBLIC cxx_std_17 PRIVATE cuda_std_17)
# Without fused multiply-adds, the kernels round as the CPU does.
target_compile_options(yolo_deploy_kernels PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false> $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra>)

# It links no TensorRT library, so it loads in whichever one its host has.
add_library(yolo_deploy_plugins SHARED exports.cpp)
target_link_libraries(yolo_deploy_plugins PRIVATE yolo_deploy_kernels ${CMAKE_DL_LIBS})
target_link_options(yolo_deploy_plugins PRIVATE
  LINKER:--exclude-libs,ALL LINKER:--no-undefined LINKER:-z,nodelete)

set_target_properties(yolo_deploy_kernels yolo_deploy_plugins PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)

include(GNUInstallDirs)
install(TARGETS yolo_deploy_plugins)
