// A guest's archive, unpacked beside a file that it must never touch.
#include "sys/tree.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdlib>
#include <numeric>

#include <fmt/format.h>

#include "sys/error.h"
#include "sys/files.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace {

namespace fs = paddock::fs;
namespace sys = paddock::sys;

// A fuzzer would hardly find a checksum, so each line becomes a header: a type, a name, a space and a target.
// What follows a tab is the entry's content. An absolute path is kept within `home`, whatever the outcome.
std::string archive_from(std::string_view input, const fs::path& home) {
  const auto confined = [&](std::string_view path) {
    return ((path.starts_with('/') ? home.native() : "") + std::string(path)).substr(0, 100);
  };
  std::string archive;
  for (const std::string_view line : sys::split(input, '\n')) {
    const auto halves = sys::split(line, '\t');
    if (halves[0].empty()) continue;
    const auto words = sys::split(halves[0].substr(1), ' ');
    const std::string_view content = halves.size() > 1 ? halves[1] : "";
    std::string header(512, '\0');
    const auto set = [&](std::size_t at, std::string_view text) { text.copy(&header[at], text.size()); };
    set(0, confined(words.front()));
    set(100, "0006777");
    set(124, fmt::format("{:011o}", content.size()));
    set(148, "        ");
    header[156] = line[0];
    set(157, words.size() > 1 ? confined(words[1]) : "");
    set(257, {"ustar\00000", 8});
    const auto add = [](int sum, unsigned char byte) { return sum + byte; };
    set(148, fmt::format("{:07o}", std::accumulate(header.begin(), header.end(), 0, add)));
    archive.append(header).append(content).append((512 - content.size() % 512) % 512, '\0');
  }
  return archive;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const sys::TemporaryFolder home(fs::temp_directory_path() / sys::make_id("paddock-fuzz-"));
  const fs::path inside = home.path() / "inside";
  const fs::path secret = home.path() / "a";
  fs::create_directory(inside);
  sys::write_file(secret, "secret");
  // As an earlier copy may have left them.
  fs::create_symlink("..", inside / "u");
  fs::create_symlink(secret, inside / "s");

  std::string archive = archive_from({reinterpret_cast<const char*>(data), size}, home.path());
  try {
    sys::unpack_tree(sys::open_file(inside, O_PATH), [&] { return std::exchange(archive, ""); }, {});
  } catch (const paddock::Error& error) {
    if (std::string_view(error.what()).find('\033') != std::string_view::npos) std::abort();
  }

  struct stat status{};
  if (::lstat(secret.c_str(), &status) != 0 || status.st_mode != (S_IFREG | 0600) || status.st_nlink != 1 ||
      sys::read_file(secret) != "secret" || fs::status(home.path()).permissions() != fs::perms::owner_all ||
      std::distance(fs::directory_iterator(home.path()), {}) != 2)
    std::abort();
  return 0;
}
