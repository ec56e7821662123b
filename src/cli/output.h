#pragma once

#include <string>
#include <vector>

#include "sys/json.h"

namespace paddock::cli {

void print_json(const json::value& value);
// The first row is the heading. A cell that could steer a terminal is quoted.
void print_table(const std::vector<std::vector<std::string>>& rows);

std::string tame(const std::string& text);
// As one word of a shell's.
std::string shell_word(const std::string& text);

}  // namespace paddock::cli
