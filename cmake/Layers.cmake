# Each folder of src/ is a library, and may use only folders in later rows. docs/architecture.md has the table.
set(PADDOCK_ROWS "cli" "api" "control" "node" "engine,egress,snapshot,image,volume,guest" "link,jail,blob,store"
                 "model,http" "sys")

function(paddock_folders_below folder result)
  set(below "")
  set(found FALSE)
  foreach(row IN LISTS PADDOCK_ROWS)
    string(REPLACE "," ";" row "${row}")
    if(found)
      list(APPEND below ${row})
    elseif(folder IN_LIST row)
      set(found TRUE)
    endif()
  endforeach()
  set(${result} "${below}" PARENT_SCOPE)
endfunction()

# paddock_layer(FOLDER [USES folder...] [LINKS library...] [APART file...] [WITHOUT file...])
# APART files are compiled by themselves, for headers that no other file of the folder should see.
function(paddock_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;LINKS;APART;WITHOUT")
  paddock_folders_below(${folder} below)
  foreach(used IN LISTS arg_USES)
    if(NOT used IN_LIST below)
      message(FATAL_ERROR "src/${folder} may not use src/${used}")
    endif()
  endforeach()

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "${folder}/*.cpp")
  list(REMOVE_ITEM sources ${arg_WITHOUT} "")
  add_library(paddock_${folder} STATIC ${sources})
  if(arg_APART)
    set_source_files_properties(${arg_APART} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
  list(TRANSFORM arg_USES PREPEND paddock_ OUTPUT_VARIABLE used_targets)
  target_link_libraries(paddock_${folder} PUBLIC ${used_targets} PRIVATE ${arg_LINKS})
  paddock_sanitize(paddock_${folder})

  # All folders share one include path, so the compiler alone would not notice a forbidden include.
  file(GLOB_RECURSE files CONFIGURE_DEPENDS "${folder}/*.cpp" "${folder}/*.h")
  string(JOIN "|" allowed ${folder} ${arg_USES})
  add_custom_command(
    OUTPUT ${folder}.layered
    COMMAND "${CMAKE_COMMAND}" "-DALLOWED=${allowed}" "-DFILES=${files}" -P "${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake"
    COMMAND "${CMAKE_COMMAND}" -E touch ${folder}.layered
    DEPENDS ${files}
    COMMENT "Checking the includes of src/${folder}"
    VERBATIM)
  target_sources(paddock_${folder} PRIVATE ${folder}.layered)
endfunction()
