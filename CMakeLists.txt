cmake_minimum_required(VERSION 3.18)
project(netfold VERSION 0.1.0 DESCRIPTION "Neural-network graph optimizer and converter" LANGUAGES C)

option(NETFOLD_WERROR "Treat warnings as errors" OFF)
option(NETFOLD_TESTS "Build the tests that are written in C" OFF)
set(NETFOLD_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Assertions guard against writing a wrong model, so they stay on.
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE NETFOLD_VERSION="${PROJECT_VERSION}")
# Contraction would make folded constants depend on the processor.
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wmissing-prototypes
                    -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno)
# GCC's generic tuning clears each shape with a string instruction, which is slow to start.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_compile_options(-mtune=skylake)
endif()
if(NETFOLD_WERROR)
  add_compile_options(-Werror)
endif()
if(NETFOLD_SANITIZE)
  add_compile_options(-fsanitize=${NETFOLD_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${NETFOLD_SANITIZE})
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)

set(page ${PROJECT_SOURCE_DIR}/src/report/page)
set(embed_page ${PROJECT_SOURCE_DIR}/cmake/embed-page.cmake)
file(GLOB page_sources CONFIGURE_DEPENDS ${page}/*)
add_custom_command(OUTPUT report_page.c DEPENDS ${page_sources} ${embed_page}
  COMMAND ${CMAKE_COMMAND} -DPAGE=${page} -DOUTPUT=report_page.c -P ${embed_page} VERBATIM)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/platform/command/")
add_library(netfold_objects OBJECT ${library_sources} report_page.c)
target_include_directories(netfold_objects PUBLIC include PRIVATE src)
target_link_libraries(netfold_objects PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})

# The loops over tensors are written for the vectorizer.
file(GLOB_RECURSE numeric_sources src/kernels/*.c src/ops/*.c)
set_source_files_properties(${numeric_sources} PROPERTIES
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fno-trapping-math")

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c src/platform/command/*.c)
add_executable(netfold ${cli_sources})
target_include_directories(netfold PRIVATE src)
target_link_libraries(netfold PRIVATE netfold_objects)

include(cmake/libraries.cmake)
include(cmake/install.cmake)

if(NETFOLD_TESTS)
  enable_testing()
  file(GLOB test_sources CONFIGURE_DEPENDS tests/*/test_*.c)
  foreach(source ${test_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_include_directories(${name} PRIVATE src)
    target_link_libraries(${name} PRIVATE netfold_objects)
    add_test(NAME ${name} COMMAND ${name})
  endforeach()
endif()

if(NETFOLD_SANITIZE MATCHES fuzzer-no-link)
  add_executable(fuzz tests/fuzz/fuzz.c tests/fuzz/mutate.c)
  target_include_directories(fuzz PRIVATE src)
  target_link_libraries(fuzz PRIVATE netfold_objects)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  # Following comparisons halves the speed, and pays only where bytes are parsed.
  set(beyond_parsers ${library_sources})
  list(FILTER beyond_parsers EXCLUDE REGEX "/read/|/(read|literals|profile|npy|zip)\\.c$")
  set_source_files_properties(${beyond_parsers} PROPERTIES COMPILE_FLAGS -fno-sanitize-coverage=trace-cmp)
endif()
