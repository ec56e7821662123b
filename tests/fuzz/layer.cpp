// OCI layers, which are either refused or become a disk that can be read to its last file.
#include <cstdlib>

#include "../unit/layer_support.h"
#include "sys/text.h"

namespace {

namespace sys = paddock::sys;
namespace test = paddock::test;

// A fuzzer would hardly find a checksum, so each line becomes an entry: a type, a name, its content or
// target, and keys and values of pax, with spaces between them. "!" and "*" stand for the names of whiteouts.
std::string layer_from(std::string_view input) {
  std::vector<test::TarEntry> entries;
  for (const std::string_view line : sys::split(input, '\n')) {
    if (line.empty()) continue;
    const auto words = sys::split(line.substr(1), ' ');
    test::TarEntry entry{.type = line[0], .data = std::string(words.size() > 1 ? words[1] : "")};
    for (const char c : words[0]) {
      if (c == '!' || c == '*') {
        entry.path += c == '!' ? ".wh." : ".wh..wh..opq";
      } else {
        entry.path += c;
      }
    }
    for (std::size_t i = 3; i < words.size(); i += 2) {
      const std::string key(words[i - 1]);
      entry.pax[key.starts_with('.') ? "SCHILY.xattr.user" + key : key] = words[i];
    }
    entries.push_back(std::move(entry));
  }
  return test::tar_of(entries);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  std::vector<std::string> layers;
  if (input.starts_with('g')) {
    layers.push_back(std::string("\x1f\x8b\x08").append(input.substr(1)));
  } else {
    for (const std::string_view part : sys::split(input, '\t')) {
      if (layers.size() < 4) layers.push_back(layer_from(part));
    }
  }
  try {
    const sys::Fd disk = test::disk_of(layers, size % 2 == 0, 8 * paddock::kMiB);
    if (disk) test::DiskReader(disk).list();
  } catch (const paddock::Error& error) {
    const bool is_plain = std::string_view(error.what()).find('\033') == std::string_view::npos;
    if (!is_plain || error.kind() == paddock::ErrorKind::internal) std::abort();
  }
  return 0;
}
