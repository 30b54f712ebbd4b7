cmake_minimum_required(VERSION 3.18)
project(npu LANGUAGES C)

find_package(netfold REQUIRED)

# A plug-in needs netfold's header and none of its libraries.
add_library(npu MODULE npu.c)
set_target_properties(npu PROPERTIES PREFIX "" C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_include_directories(npu PRIVATE $<TARGET_PROPERTY:netfold::netfold,INTERFACE_INCLUDE_DIRECTORIES>)
