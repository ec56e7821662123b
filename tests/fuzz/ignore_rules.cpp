// The first line is a path, and the rest a .dockerignore file.

#include "sys/ignore_rules.h"

#include "sys/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace sys = paddock::sys;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string_view path = input.substr(0, std::min<std::size_t>(input.find('\n'), 256));
  sys::IgnoreRules rules;
  try {
    rules = sys::IgnoreRules(input.substr(path.size(), 2048));
  } catch (const paddock::Error&) {
    return 0;
  }
  // A folder that is never opened must have nothing in it to keep.
  const std::size_t slash = path.find('/');
  if (!rules.ignores(path) && slash != std::string_view::npos &&
      rules.pick(path.substr(0, slash)) == sys::Pick::leave)
    std::abort();
  return 0;
}
