# Finds ONNX Runtime under ONNXRUNTIME_ROOT, CMAKE_PREFIX_PATH or the system's folders. Its own
# CMake package is not used: Microsoft's archives and conda-forge each put the headers elsewhere.
set(ONNXRUNTIME_ROOT "" CACHE PATH "ONNX Runtime's include/ and lib/")
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h
          HINTS ${ONNXRUNTIME_ROOT} ENV ONNXRUNTIME_ROOT
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session
                        onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime
             HINTS ${ONNXRUNTIME_ROOT} ENV ONNXRUNTIME_ROOT PATH_SUFFIXES lib lib64)

# conda-forge's build needs the newer libstdc++ that lies beside it, and a process has only one.
if(ONNXRUNTIME_LIBRARY)
  get_filename_component(folder ${ONNXRUNTIME_LIBRARY} DIRECTORY)
  if(EXISTS ${folder}/../conda-meta AND EXISTS ${folder}/libstdc++.so.6)
    set(ONNXRUNTIME_CXX_RUNTIME ${folder}/libstdc++.so.6)
  endif()
endif()
