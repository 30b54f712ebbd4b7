# What `cmake --install` and the wheel hold. The installed tree can be moved.
include(CMakePackageConfigHelpers)

# In a wheel the prefix is the Python package, and the command belongs with the environment's.
set(share ${CMAKE_INSTALL_DATADIR})
if(SKBUILD)
  set(share ${SKBUILD_DATA_DIR}/share)
  set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
endif()

install(TARGETS netfold)
install(DIRECTORY include/netfold TYPE INCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/netfold)
write_basic_package_version_file(netfold-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT netfold NAMESPACE netfold:: FILE netfold-targets.cmake DESTINATION ${package})
install(FILES cmake/netfold-config.cmake ${PROJECT_BINARY_DIR}/netfold-config-version.cmake
        DESTINATION ${package})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/netfold.pc.in netfold.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/netfold.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The command prints its own man page and completions, so a cross build has none.
function(install_generated what name destination)
  set(file ${PROJECT_BINARY_DIR}/generated/${name})
  add_custom_command(OUTPUT ${file} COMMAND netfold generate ${what} > ${file} DEPENDS netfold)
  add_custom_target(generate_${what} ALL DEPENDS ${file})
  install(FILES ${file} DESTINATION ${destination})
endfunction()

if(NOT CMAKE_CROSSCOMPILING)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
  install_generated(man netfold.1 ${share}/man/man1)
  install_generated(bash netfold ${share}/bash-completion/completions)
  install_generated(zsh _netfold ${share}/zsh/site-functions)
  install_generated(fish netfold.fish ${share}/fish/vendor_completions.d)
endif()
