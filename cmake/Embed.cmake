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
