cmake_minimum_required(VERSION 3.18)
project(convert C)

find_package(netfold 0.1 REQUIRED)

add_executable(convert convert.c)
target_link_libraries(convert PRIVATE netfold::netfold)

add_executable(convert_static convert.c)
target_link_libraries(convert_static PRIVATE netfold::static)
