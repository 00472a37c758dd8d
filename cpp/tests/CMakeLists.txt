# tests/test_cpp*.py run the first two, and docs/cpp.md's figures come from the last.
find_package(Threads REQUIRED)

add_executable(check-api check_api.cpp ../cli/known_leaks.cpp)
target_link_libraries(check-api PRIVATE yolo_deploy Threads::Threads)
if(with_tensorrt)
  target_compile_definitions(check-api PRIVATE YOLO_DEPLOY_WITH_TENSORRT)
  target_link_libraries(check-api PRIVATE CUDA::cudart_static)
endif()

add_executable(fit-pixels fit_pixels.cpp ../src/fitting.cpp ../src/resize.cpp)
target_compile_features(fit-pixels PRIVATE cxx_std_17)
target_include_directories(fit-pixels PRIVATE ../include ../src ${KERNELS})

add_executable(time-detect EXCLUDE_FROM_ALL time_detect.cpp)
target_link_libraries(time-detect PRIVATE yolo_deploy)
