# Makes a text file available as `#include "FILE.h"`, which defines paddock::embedded::<name_ext>.
function(paddock_embed file)
  cmake_path(GET file FILENAME name)
  string(MAKE_C_IDENTIFIER "${name}" name)
  file(READ "${CMAKE_CURRENT_SOURCE_DIR}/${file}" text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/embedded/${file}.h" @ONLY CONTENT [[
#pragma once
#include <string_view>
namespace paddock::embedded {
constexpr std::string_view @name@ = R"embedded(@text@)embedded";
}
]])
endfunction()

# The same for a folder's files: "FOLDER_files.h" defines paddock::embedded::<name>_files, as names and texts.
function(paddock_embed_folder folder pattern)
  cmake_path(GET folder FILENAME name)
  file(GLOB files CONFIGURE_DEPENDS "${folder}/${pattern}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(entries "")
  foreach(file IN LISTS files)
    cmake_path(GET file FILENAME file_name)
    file(READ "${file}" text)
    string(APPEND entries "{\"${file_name}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/embedded/${folder}_files.h" @ONLY CONTENT [[
#pragma once
#include <string_view>
#include <utility>
namespace paddock::embedded {
constexpr std::pair<std::string_view, std::string_view> @name@_files[] = {@entries@};
}
]])
endfunction()
