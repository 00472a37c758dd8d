# Finds the TensorRT SDK, classic or RTX, under TENSORRT_ROOT or in the system's folders.
set(TENSORRT_ROOT "" CACHE PATH "The folder with TensorRT's include/ and lib/")
find_path(TENSORRT_INCLUDE_DIR NvInferRuntime.h
          HINTS ${TENSORRT_ROOT} ENV TENSORRT_ROOT PATH_SUFFIXES include)
find_library(TENSORRT_LIBRARY NAMES nvinfer tensorrt_rtx NAMES_PER_DIR
             HINTS ${TENSORRT_ROOT} ENV TENSORRT_ROOT PATH_SUFFIXES lib lib64)

# Containers often have the toolkit without nvcc on the PATH.
if(TENSORRT_INCLUDE_DIR AND NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(CMAKE_CUDA_COMPILER nvcc PATHS /usr/local/cuda/bin)
endif()
