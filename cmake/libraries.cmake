# The shared and the static library, both from the objects of the command.

function(publish_library target name)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME netfold EXPORT_NAME ${name})
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                 $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${target} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
  add_library(netfold::${name} ALIAS ${target})
  install(TARGETS ${target} EXPORT netfold)
endfunction()

add_library(netfold_shared SHARED $<TARGET_OBJECTS:netfold_objects>)
publish_library(netfold_shared netfold)

# A wheel cannot hold the links that versioned names need, and has no use for a third copy.
if(SKBUILD)
  return()
endif()

set_target_properties(netfold_shared PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# Hidden symbols of an archive would still clash with the user's own. Linking the objects into one
# lets them become local; Apple's linker does that by itself.
set(whole ${PROJECT_BINARY_DIR}/netfold.o)
if(NOT APPLE)
  set(localize COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${whole})
endif()
add_custom_command(OUTPUT ${whole}
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o ${whole} $<TARGET_OBJECTS:netfold_objects>
  ${localize}
  DEPENDS netfold_objects $<TARGET_OBJECTS:netfold_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(netfold_static STATIC ${whole})
set_target_properties(netfold_static PROPERTIES LINKER_LANGUAGE C)
publish_library(netfold_static static)
