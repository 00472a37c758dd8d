# cmake -S examples/cpp -B DIR -DCMAKE_PREFIX_PATH=where/yolo_deploy/is/installed
cmake_minimum_required(VERSION 3.18)
project(watch_frames LANGUAGES CXX)

find_package(yolo_deploy 0.1 REQUIRED)

add_executable(watch_frames watch_frames.cpp)
target_link_libraries(watch_frames PRIVATE yolo_deploy::yolo_deploy)
