#pragma once

#include <string>
#include <vector>

#include "sys/json.h"
#include "sys/shell.h"

namespace paddock::cli {

void print_json(const json::value& value);
// The first row is the heading. A cell that could steer a terminal is quoted.
void print_table(const std::vector<std::vector<std::string>>& rows);

std::string tame(const std::string& text);
// Keeps lines and tabs, and writes as \xNN what could steer a terminal, or is not UTF-8.
std::string printable(std::string_view text);
// "1.5 GiB".
std::string size_text(std::uint64_t bytes);
// An RFC 3339 time in UTC, to the second.
std::string short_time(const std::string& time);

using sys::shell_word;

}  // namespace paddock::cli
