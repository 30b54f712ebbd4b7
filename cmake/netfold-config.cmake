# find_package(netfold) gives netfold::netfold, the shared library, and netfold::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/netfold-targets.cmake")
