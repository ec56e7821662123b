#include "sys/tree.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <numeric>

#include <gtest/gtest.h>

#include "support.h"

namespace paddock::sys {
namespace {

// Each entry below a folder: its mode, its number of names, and its content or target.
std::map<std::string, std::string> survey_tree(const fs::path& root) {
  std::map<std::string, std::string> found;
  for (const fs::path& path : fs::recursive_directory_iterator(root)) {
    struct stat status{};
    ::lstat(path.c_str(), &status);
    std::string& text = found[path.lexically_relative(root)];
    text = fmt::format("{:o} {} ", status.st_mode, status.st_nlink);
    if (S_ISLNK(status.st_mode)) text += fs::read_symlink(path);
    if (S_ISREG(status.st_mode)) text += read_file(path);
  }
  return found;
}

std::string pack_folder(const fs::path& folder) {
  std::string archive;
  pack_tree(open_file(folder, O_RDONLY | O_DIRECTORY), [&](std::string_view bytes) { archive += bytes; });
  return archive;
}

void unpack_into(const fs::path& folder, std::string_view archive, std::size_t piece_size = 4096) {
  const auto read = [&] {
    std::string piece(archive.substr(0, piece_size));
    archive.remove_prefix(piece.size());
    return piece;
  };
  unpack_tree(open_file(folder, O_PATH | O_DIRECTORY), read, {});
}

// A ustar header, which may say what no packer would.
std::string tar_header(char type, std::string_view name, std::string_view target = "", std::size_t size = 0) {
  std::string header(512, '\0');
  const auto set = [&](std::size_t at, std::string_view text) { text.copy(&header[at], text.size()); };
  set(0, name);
  set(100, "0006777");
  set(124, fmt::format("{:011o}", size));
  set(148, "        ");
  header[156] = type;
  set(157, target);
  set(257, {"ustar\00000", 8});
  set(148, fmt::format("{:07o}", std::accumulate(header.begin(), header.end(), 0)));
  return header;
}

std::string tar_entry(char type, std::string_view name, std::string content) {
  const std::string header = tar_header(type, name, "", content.size());
  content.resize((content.size() + 511) / 512 * 512);
  return header + content;
}

void grow_random_tree(const fs::path& root) {
  const std::array<std::string, 6> names{
      "a", "b c", "new\nline", "gr\xc3\xbc\xc3\x9f", "\xff\xfe", std::string(200, 'x')};
  std::vector<fs::path> folders{root};
  std::vector<fs::path> files;
  for (std::size_t left = test::pick(0, 12); left > 0; --left) {
    const fs::path path = folders[test::pick(0, folders.size() - 1)] / names.at(test::pick(0, 5));
    if (fs::exists(fs::symlink_status(path))) continue;
    const std::size_t kind = test::pick(0, 4);
    if (kind == 0) {
      fs::create_directory(folders.emplace_back(path));
      ::chmod(path.c_str(), 0700 | test::pick(0, 077));
    } else if (kind == 1) {
      fs::create_symlink("/../" + names.at(test::pick(0, 5)), path);
    } else if (kind == 2 && !files.empty()) {
      fs::create_hard_link(files[test::pick(0, files.size() - 1)], path);
    } else {
      write_file(files.emplace_back(path), random_bytes(test::pick(0, 1500)));
      ::chmod(path.c_str(), 0400 | test::pick(0, 0377));
    }
  }
}

TEST(Tree, MakesTheRoundTripAlsoOverItself) {
  test::expect_always([] {
    const test::TemporaryFolder from;
    const test::TemporaryFolder to;
    grow_random_tree(from.path());
    for (int round = 0; round < 2; ++round) {
      unpack_into(to.path(), pack_folder(from.path()), test::pick(1, 3000));
      RC_ASSERT(survey_tree(to.path()) == survey_tree(from.path()));
    }
  });
}

TEST(Tree, NoArchiveChangesAnythingOutsideItsFolder) {
  test::expect_always([] {
    const test::TemporaryFolder home;
    const fs::path inside = home.path() / "up/inside";
    fs::create_directories(inside);
    write_file(home.path() / "up/a", "secret");
    const auto outside = [&] {
      auto found = survey_tree(home.path());
      std::erase_if(found, [](const auto& entry) { return entry.first.starts_with("up/inside"); });
      return found;
    };
    const auto before = outside();
    // However they are joined, they stay within `home`.
    const std::array<std::string, 8> names{"a",     "b", "a/a",  "b/a",
                                           "a/b/a", ".", "../a", home.path() / "up/a"};
    const std::array<std::string, 6> targets{"a", "b/a", ".", "..", "../a", home.path() / "up"};
    // An error ends an archive, and what it left is there for the next.
    for (int round = 0; round < 8; ++round) {
      std::string archive;
      for (std::size_t left = test::pick(1, 3); left > 0; --left) {
        const char type = std::string_view("001225").at(test::pick(0, 5));
        const std::string& name = names.at(test::pick(0, names.size() - 1));
        const std::string& target = targets.at(test::pick(0, targets.size() - 1));
        archive +=
            type == '0' ? tar_entry(type, name, "evil") : tar_header(type, name, type == '5' ? "" : target);
      }
      test::error_of([&] { unpack_into(inside, archive + std::string(1024, '\0')); });
      RC_ASSERT(outside() == before);
    }
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(inside))
      RC_ASSERT((entry.symlink_status().permissions() & (fs::perms::set_uid | fs::perms::set_gid)) ==
                fs::perms::none);
  });
}

TEST(Tree, ACutArchiveLeavesEachFileOldOrNew) {
  const std::string fresh(700, 'n');
  const std::string archive = tar_entry('0', "old", fresh) + tar_entry('0', "new", fresh);
  for (std::size_t size = 1; size < archive.size(); size += 97) {
    const test::TemporaryFolder folder;
    write_file(folder.path() / "old", "old");
    EXPECT_NE(test::error_of([&] { unpack_into(folder.path(), archive.substr(0, size)); }), "") << size;
    for (const fs::path& path : fs::directory_iterator(folder.path()))
      EXPECT_TRUE(read_file(path) == fresh || read_file(path) == "old") << size << " " << path;
    EXPECT_TRUE(fs::exists(folder.path() / "old"));
  }
}

TEST(Tree, AnEndlessHeaderIsRefused) {
  const test::TemporaryFolder folder;
  std::string piece = tar_entry('x', "header", "22 GNU.sparse.major=1\n22 GNU.sparse.minor=0\n") +
                      tar_header('0', "sparse", "", 4 * kGiB) + "1000000000\n";
  std::string holes;
  while (holes.size() < 64 * kKiB) holes += "1000000000000000\n";
  std::size_t pieces = 0;
  const auto read = [&] { return ++pieces < 1000 ? std::exchange(piece, holes) : ""; };
  const Fd root = open_file(folder.path(), O_PATH);
  EXPECT_TRUE(test::contains(test::error_of([&] { unpack_tree(root, read, {}); }), "header is too long"));
}

}  // namespace
}  // namespace paddock::sys
