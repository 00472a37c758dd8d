# The tests in tests/cpp/ run these programs, except time-detect, which is for timing.
# tests/cpp/test_pipeline.py compiles check_pipeline.cpp by itself.
find_package(Threads REQUIRED)

add_executable(check-api check_api.cpp ../cli/known_leaks.cpp)
target_link_libraries(check-api PRIVATE yolo_deploy Threads::Threads)
if(with_tensorrt)
  target_compile_definitions(check-api PRIVATE YOLO_DEPLOY_WITH_TENSORRT)
  target_link_libraries(check-api PRIVATE CUDA::cudart_static)
endif()

add_executable(preprocess-image preprocess_image.cpp)
target_link_libraries(preprocess-image PRIVATE yolo_deploy_core)

if(YOLO_DEPLOY_SANITIZE)
  add_executable(fuzz-parsers fuzz_parsers.cpp)
  target_link_libraries(fuzz-parsers PRIVATE yolo_deploy_core yolo_detect_text)
  if(YOLO_DEPLOY_LIBFUZZER)
    target_compile_definitions(fuzz-parsers PRIVATE YOLO_DEPLOY_LIBFUZZER)
    target_link_options(fuzz-parsers PRIVATE -fsanitize=fuzzer)
  endif()
endif()

add_executable(time-detect EXCLUDE_FROM_ALL time_detect.cpp)
target_link_libraries(time-detect PRIVATE yolo_deploy)
