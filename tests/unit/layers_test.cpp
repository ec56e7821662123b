#include <zstd.h>

#include <clocale>
#include <set>

#include "image/image.h"
#include "layer_support.h"
#include "support.h"
#include "sys/process.h"
#include "sys/text.h"

namespace paddock::test {
namespace {

using TarLayer = std::vector<TarEntry>;

std::string shared_path(const sys::Fd& file) { return fmt::format("/proc/{}/fd/{}", ::getpid(), file.get()); }

// Empty if it has none. Its exit code does not tell of every fault.
std::string fsck_complaints(const sys::Fd& disk) {
  std::string report;
  const std::string failure =
      error_of([&] { report = sys::run_program({"e2fsck", "-fn", shared_path(disk)}); });
  return contains(report, "? no") ? report : failure;
}

std::string ask_debugfs(const sys::Fd& disk, const std::string& request) {
  return sys::run_program({"debugfs", "-R", request, shared_path(disk)});
}

sys::Fd disk_of_entries(const std::vector<TarLayer>& layers, bool is_layer = false) {
  std::vector<std::string> tars(layers.size());
  std::ranges::transform(layers, tars.begin(), tar_of);
  return disk_of(tars, is_layer);
}

DiskFiles checked_files(const sys::Fd& disk) {
  EXPECT_EQ(fsck_complaints(disk), "");
  return DiskReader(disk).list();
}

std::string paths_after(const std::vector<TarLayer>& layers) {
  std::string paths;
  for (const auto& [path, file] : checked_files(disk_of_entries(layers))) paths += path + " ";
  return std::string(sys::trim(paths));
}

std::string gzipped(std::string_view data) { return sys::run_program({"gzip", "-1"}, 60s, data); }

std::string in_zstd(std::string_view data) {
  std::string frame(ZSTD_compressBound(data.size()), '\0');
  frame.resize(ZSTD_compress(frame.data(), frame.size(), data.data(), data.size(), 1));
  return frame;
}

bool is_within(const std::string& path, const std::string& folder) { return path.starts_with(folder + "/"); }

// The rules of the OCI image format, on a flat list of paths.
class LayerModel {
 public:
  void begin_layer() { fresh_.clear(); }

  // False if the entry is at fault.
  bool add(const TarEntry& entry) {
    const fs::path path = "/" + entry.path;
    const std::string name = path.filename();
    links_followed_ = 0;
    if (name.starts_with(".wh.")) {
      const auto folder = resolve("", path.parent_path(), false);
      if (folder)
        hide(name == ".wh..wh..opq" ? *folder : *folder + "/" + name.substr(4), name != ".wh..wh..opq");
      return links_followed_ < kMostLinks;
    }
    const std::shared_ptr<DiskFile> file = file_for(entry);
    const auto folder = file ? resolve("", path.parent_path(), true) : std::nullopt;
    if (folder) put(*folder + "/" + name, file);
    return folder.has_value();
  }

  DiskFiles files() const {
    DiskFiles all;
    for (const auto& [path, file] : files_) {
      all[path] = *file;
      if (S_ISDIR(file->mode)) continue;
      for (const auto& other : files_) all[path].links += other.second == file ? 1 : 0;
    }
    return all;
  }

 private:
  static constexpr int kMostLinks = 20;

  std::shared_ptr<DiskFile> file_for(const TarEntry& entry) {
    if (entry.type == '2') return std::make_shared<DiskFile>(DiskFile{S_IFLNK | 0777, entry.data});
    if (entry.type == '5') return std::make_shared<DiskFile>(DiskFile{S_IFDIR | entry.mode});
    if (entry.type == '0') return std::make_shared<DiskFile>(DiskFile{S_IFREG | entry.mode, entry.data});
    const fs::path original = "/" + entry.data;
    const auto folder = resolve("", original.parent_path(), false);
    const auto found = folder ? files_.find(*folder + "/" + original.filename().native()) : files_.end();
    return found == files_.end() || S_ISDIR(found->second->mode) ? nullptr : found->second;
  }

  std::optional<std::string> resolve(std::string here, const fs::path& path, bool make) {
    for (const std::string name : path) {
      if (name == "/" || name == "..") {
        here.resize(name == "/" || here.empty() ? 0 : here.rfind('/'));
        continue;
      }
      const std::string next = fmt::format("{}/{}", here, name);
      const unsigned mode = files_.contains(next) ? files_[next]->mode : 0;
      if (S_ISLNK(mode)) {
        const auto end =
            ++links_followed_ < kMostLinks ? resolve(here, files_[next]->data, make) : std::nullopt;
        if (!end) return std::nullopt;
        here = *end;
        continue;
      }
      if (!S_ISDIR(mode) && !make) return std::nullopt;
      if (!S_ISDIR(mode)) put(next, std::make_shared<DiskFile>(DiskFile{S_IFDIR | 0755}));
      if (make) fresh_.insert(next);
      here = next;
    }
    return here;
  }

  void put(const std::string& path, const std::shared_ptr<DiskFile>& file) {
    if (!S_ISDIR(file->mode))
      std::erase_if(files_, [&](const auto& old) { return is_within(old.first, path); });
    files_[path] = file;
    fresh_.insert(path);
  }

  void hide(const std::string& path, bool itself) {
    std::erase_if(files_, [&](const auto& old) {
      return (is_within(old.first, path) || (itself && old.first == path)) && !fresh_.contains(old.first);
    });
  }

  std::map<std::string, std::shared_ptr<DiskFile>> files_;
  std::set<std::string> fresh_;
  int links_followed_ = 0;
};

std::string any_image_path(std::string_view last_prefix = "") {
  std::string path;
  for (std::size_t depth = pick(0, 2); depth > 0; --depth) path += fmt::format("{}/", "abc"[pick(0, 2)]);
  return fmt::format("{}{}{}", path, last_prefix, "abc"[pick(0, 2)]);
}

TarEntry any_tar_entry() {
  const auto mode = static_cast<unsigned>(pick(0, 07777));
  switch (pick(0, 7)) {
    case 0:
      return {any_image_path(".wh.")};
    case 1:
      return {any_image_path() + "/.wh..wh..opq"};
    case 2:
      return {any_image_path(), '1', any_image_path()};
    case 3:
      return {any_image_path(), '2',
              std::array{"", "/", "../", "../../../"}.at(pick(0, 3)) + any_image_path()};
    case 4:
      return {any_image_path(), '5', "", mode};
    default:
      return {any_image_path(), '0', std::string(pick(0, 9000), static_cast<char>(pick(0, 5))), mode};
  }
}

// Real layers name each folder before what is in it, and others need not.
std::vector<TarLayer> any_layers(LayerModel& model, std::size_t count, bool name_folders) {
  std::vector<TarLayer> layers(count);
  for (TarLayer& layer : layers) {
    model.begin_layer();
    for (std::size_t left = pick(0, 10); left > 0; --left) {
      TarLayer entries{any_tar_entry()};
      while (name_folders && contains(entries[0].path, "/"))
        entries.insert(entries.begin(), {fs::path(entries[0].path).parent_path(), '5', "", 0750});
      for (const TarEntry& entry : entries) {
        if (LayerModel(model).add(entry) && model.add(entry)) layer.push_back(entry);
      }
    }
  }
  return layers;
}

// What overlayfs would show, but for the counts of links.
DiskFiles overlaid(DiskFiles files, const DiskFiles& layer_disk) {
  const std::string top = fmt::format("/{}", image::kLayerFolder);
  for (const auto& [on_disk, upper] : layer_disk) {
    if (on_disk == top) continue;
    const std::string path = on_disk.substr(top.size());
    if (!S_ISDIR(upper.mode) || upper.attributes.contains("trusted.overlay.opaque"))
      std::erase_if(files, [&](const auto& lower) { return is_within(lower.first, path); });
    files[path] = {upper.mode, upper.data};
    if (S_ISCHR(upper.mode)) files.erase(path);
  }
  for (auto& [path, file] : files) file.links = 0;
  return files;
}

TEST(Layers, FlattenAsTheModelDoes) {
  expect_always([] {
    LayerModel model;
    const sys::Fd disk = disk_of_entries(any_layers(model, pick(0, 5), false));
    RC_ASSERT(DiskReader(disk).list() == model.files());
    RC_ASSERT(fsck_complaints(disk).empty());
  });
}

TEST(Layers, ALayersDiskShowsTheSameOnAnyBase) {
  int made = 0;
  expect_always([&] {
    LayerModel model;
    any_layers(model, 2, false);
    const DiskFiles beneath = model.files();
    const sys::Fd disk = disk_of_entries(any_layers(model, pick(1, 3), pick(0, 3) > 0), true);
    if (!disk) return;
    ++made;
    RC_ASSERT(overlaid(beneath, DiskReader(disk).list()) == overlaid(model.files(), {}));
    RC_ASSERT(fsck_complaints(disk).empty());
  });
  EXPECT_GT(made, 100);
}

TEST(Layers, WhatDependsOnTheBaseMakesNoLayer) {
  EXPECT_FALSE(disk_of_entries({{{"unseen/file"}}}, true));
  EXPECT_FALSE(disk_of_entries({{{"link", '1', "unseen"}}}, true));
  EXPECT_FALSE(disk_of_entries({{{".wh..wh..opq"}}}, true));
  const DiskFiles files = checked_files(disk_of_entries({{{"d", '5'}, {"d/.wh.gone"}}}, true));
  EXPECT_EQ(files.at("/upper/d/gone").mode, S_IFCHR);
  EXPECT_TRUE(files.at("/upper/d").attributes.contains("trusted.overlay.origin"));
}

TEST(Layers, PathsStayInside) {
  EXPECT_EQ(paths_after({{{"../../etc/./passwd"}, {"/usr//bin/", '5'}}}), "/etc /etc/passwd /usr /usr/bin");
  EXPECT_EQ(paths_after({{{"out", '2', "../../../tmp"}}, {{"out/file"}}}), "/out /tmp /tmp/file");
}

TEST(Layers, AnOpaqueFolderInPlaceOfALinkSparesItsTarget) {
  EXPECT_EQ(paths_after({{{"usr/lib/old"}, {"lib", '2', "usr/lib"}}, {{"lib", '5'}, {"lib/.wh..wh..opq"}}}),
            "/lib /usr /usr/lib /usr/lib/old");
}

TEST(Layers, AHardLinkOutlivesItsOriginal) {
  const DiskFiles files = checked_files(
      disk_of_entries({{{"a", '0', "text"}}, {{"b", '1', "a"}, {"c", '1', "./b"}}, {{".wh.a"}}}));
  const DiskFile twice{S_IFREG | 0644, "text", 2};
  EXPECT_EQ(files, (DiskFiles{{"/b", twice}, {"/c", twice}}));
}

TEST(Layers, KeepOwnersTimesAndAttributes) {
  const std::string capability("\1\0\0\2\0\x20\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 20);
  const std::string large(3000, 'v');
  const sys::Fd disk =
      disk_of_entries({{{"ping",
                         '0',
                         "x",
                         04751,
                         {{"uid", "70000"},
                          {"gid", "4000000000"},
                          {"mtime", "4102444800.5"},
                          {"SCHILY.xattr.security.capability", capability},
                          {"SCHILY.xattr.user.large", large},
                          {"SCHILY.xattr.com.apple.quarantine", "1"},
                          {"SCHILY.xattr.trusted.overlay.redirect", "/etc"}}},
                        {"null", '3', "", 0666, {{"SCHILY.devmajor", "1"}, {"SCHILY.devminor", "3"}}},
                        {"pipe", '6'}}});
  const DiskFiles files = checked_files(disk);
  EXPECT_EQ(
      files.at("/ping"),
      (DiskFile{S_IFREG | 04751, "x", 1, {{"security.capability", capability}, {"user.large", large}}}));
  EXPECT_EQ(files.at("/pipe").mode, S_IFIFO | 0644);
  EXPECT_TRUE(contains(ask_debugfs(disk, "stat null"), "number: 01:03"));
  const std::string facts = ask_debugfs(disk, "stat ping");
  for (const char* fact : {"User: 70000", "Group: -294967296", "mtime: 0xf4865700:77359401"})
    EXPECT_TRUE(contains(facts, fact)) << facts;
}

TEST(Layers, NamesAreBytes) {
  const std::string usual = std::setlocale(LC_CTYPE, nullptr);
  ASSERT_NE(std::setlocale(LC_CTYPE, "C.UTF-8"), nullptr);
  for (const std::string& name : {std::string(255, 'n'), std::string("\xff\xfe"), std::string("e\xcc\x81")}) {
    const std::string target = name + std::string(1000, 't');
    EXPECT_EQ(checked_files(disk_of_entries({{{name, '2', target}}})),
              (DiskFiles{{"/" + name, {S_IFLNK | 0777, target, 1}}}));
  }
  static_cast<void>(std::setlocale(LC_CTYPE, usual.c_str()));
}

TEST(Layers, ReadWhatGnuTarMakesOfASparseFile) {
  const TemporaryFolder folder;
  std::string content(20 * kMiB + 1, '\0');
  // So many pieces that the tree of extents has three levels.
  for (std::size_t at = 0; at < 16 * kMiB; at += 8 * kKiB) content[at + 9] = 'x';
  sys::write_file(folder.path() / "sparse", content);
  sys::run_program({"fallocate", "--dig-holes", folder.path() / "sparse"});
  const sys::Fd disk = disk_of({sys::run_program({"tar", "-cS", "-C", folder.path(), "."})});
  EXPECT_TRUE(checked_files(disk).at("/sparse").data == content);
  EXPECT_LT(sys::allocated_bytes(disk), 9 * kMiB);
}

TEST(Layers, AHugeFolderHasAnIndex) {
  TarLayer layer;
  for (int i = 0; i < 100'000; ++i)
    layer.push_back({fmt::format("d/a-name-of-some-length-{}", i), i < 70'000 ? '5' : '0'});
  const sys::Fd disk = disk_of_entries({layer});
  EXPECT_EQ(checked_files(disk).size(), 100'001);
  EXPECT_TRUE(contains(ask_debugfs(disk, "htree d"), "Indirect levels: 1"));
}

TEST(Layers, WhatIsRemovedTakesNoRoom) {
  const std::string kept = sys::random_bytes(3 * kMiB + 1);
  const sys::Fd disk =
      disk_of_entries({{{"gone", '0', std::string(20 * kMiB, 'x')}, {"kept", '0', kept}}, {{".wh.gone"}}});
  EXPECT_TRUE(checked_files(disk).at("/kept").data == kept);
  EXPECT_LT(sys::allocated_bytes(disk), 4 * kMiB);
}

TEST(Layers, CompressedOnesMayHaveSeveralFrames) {
  const std::string content = sys::random_bytes(kMiB) + std::string(kMiB, 'x');
  const std::string tar = tar_of({{"file", '0', content}});
  const std::string in_gzip = gzipped(tar.substr(0, 700)) + gzipped(tar.substr(700)) + std::string(9, '\0');
  for (const std::string& layer : {in_gzip, in_zstd(tar.substr(0, 700)) + in_zstd(tar.substr(700))})
    EXPECT_TRUE(checked_files(disk_of({layer, "", gzipped("")})).at("/file").data == content);
}

TEST(Layers, ADamagedOneIsNamed) {
  const std::string tar = tar_of({{"a", '0', sys::random_bytes(kMiB)}, {"b"}});
  const std::string gzip = gzipped(tar);
  const auto flipped = [](std::string data, std::size_t from_end) {
    data[data.size() - from_end] ^= 1;
    return data;
  };
  std::string deep;
  for (std::size_t i = 0; i <= image::kMaxDepth; ++i) deep += "d/";
  const std::vector<std::pair<std::string, const char*>> cases{
      {tar.substr(0, 5000), "Truncated"},
      {flipped(tar, 1500), "tar archive"},
      {"this is no archive", "tar archive"},
      {gzip.substr(0, gzip.size() / 2), "cut short"},
      {gzip.substr(0, gzip.size() - 1), "cut short"},
      {flipped(gzip, 6), "checksum is wrong"},
      {gzip + "garbage after the end", "gzip data is damaged"},
      {in_zstd(tar).substr(0, 5000), "cut short"},
      {tar_of({{"link", '1', "absent"}}), "is no file"},
      {tar_of({{"loop", '2', "loop"}, {"loop/file"}}), "loop"},
      {tar_of({{std::string(256, 'n')}}), "255 bytes"},
      {tar_of({{deep + "file"}}), "folders deep"},
      {tar_of({{"."}}), "root must be a folder"},
      {tar_of({{".wh..."}}), "nothing to hide"},
      {tar_of({{"a", '0', "", 0, {{"uid", "4294967296"}}}}), "no user"}};
  for (const auto& one : cases) {
    const std::string error = error_of([&] { disk_of({tar, one.first}); });
    EXPECT_TRUE(error.starts_with("the layer 2 is damaged") && contains(error, one.second))
        << one.second << ": " << error;
  }
}

TEST(Layers, ABombIsStopped) {
  TarLayer implicit_folders;
  for (int i = 0; i < 200; ++i) implicit_folders.push_back({fmt::format("{}/a/b/c/d/e/f/g/file", i)});
  const TarEntry sparse{
      "holes", '0', "", 0, {{"GNU.sparse.size", "9000000"}, {"GNU.sparse.map", "9000000,0"}}};
  for (const std::string& bomb :
       {gzipped(tar_of({{"zeros", '0', std::string(5 * kMiB, '\0')}})), gzipped(std::string(5 * kMiB, '\0')),
        tar_of(implicit_folders), tar_of({sparse})}) {
    EXPECT_EQ(error_of([&] { disk_of({bomb}, false, 4 * kMiB); }), "the image unpacks to more than 4 MiB");
  }
}

TEST(Layers, AttributesThatExt4CannotHoldAreRefused) {
  const TarEntry file{"file", '0', "", 0, {{"SCHILY.xattr.user.a", std::string(5000, 'v')}}};
  EXPECT_TRUE(contains(error_of([&] { disk_of_entries({{file}}); }), R"("user.a" of "file" is beyond)"));
  for (const char* list : {"x", "not an access list"}) {
    const TarEntry guarded{"file", '0', "", 0, {{"SCHILY.xattr.system.posix_acl_access", list}}};
    EXPECT_TRUE(contains(error_of([&] { disk_of_entries({{guarded}}); }), "is malformed")) << list;
  }
}

}  // namespace
}  // namespace paddock::test
