#include "engine/firecracker/program.h"

#include "sys/process.h"
#include "sys/text.h"

namespace paddock::engine::firecracker {

Program find_firecracker() {
  const char* chosen = std::getenv("PADDOCK_FIRECRACKER");
  const bool is_chosen = chosen != nullptr && *chosen != '\0';
  const auto path = sys::find_program(is_chosen ? chosen : "firecracker");
  if (!path) {
    throw Error(ErrorKind::failed_precondition, "{}",
                is_chosen ? "PADDOCK_FIRECRACKER names no program: " + sys::quote(chosen)
                          : "Firecracker is not on PATH");
  }

  constexpr std::string_view kBanner = "Firecracker v";
  const std::string output = sys::run_program({*path, "--version"}, 30s);
  const std::string_view line = sys::split(output, '\n')[0];
  const std::string_view version = line.starts_with(kBanner) ? line.substr(kBanner.size()) : "";
  const auto numbers = sys::split(version, '.');
  if (numbers.size() < 2 || numbers[0] != "1" || sys::parse_number<int>(numbers[1]).value_or(0) < 16) {
    throw Error(ErrorKind::failed_precondition, "{} is {}, and Firecracker 1.16 or a later 1.x is needed",
                path->native(), sys::quote(line));
  }

  std::string start(4 * kKiB, '\0');
  sys::try_read(sys::open_file(*path, O_RDONLY).get(), start);
  return {.path = fs::canonical(*path),
          .version = std::string(version),
          .needs_libraries = start.find("/ld-") != std::string::npos};
}

}  // namespace paddock::engine::firecracker
