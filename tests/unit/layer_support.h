#pragma once

#include <map>
#include <numeric>
#include <stdexcept>

#include <ext2fs/ext2fs.h>
#include <fmt/format.h>

#include "image/layers.h"

// Makes layers, and reads disks back with libext2fs. The fuzzer uses it too.
namespace paddock::test {

struct TarEntry {
  std::string path;
  char type = '0';   // 1: hard link, 2: symbolic link, 3: character device, 5: folder, 6: FIFO.
  std::string data;  // The content, or the target.
  unsigned mode = 0644;
  std::map<std::string, std::string> pax;
};

inline std::string tar_record(char type, unsigned mode, std::string_view content) {
  std::string header(512, '\0');
  const auto set = [&](std::size_t at, std::string_view text) { text.copy(&header[at], text.size()); };
  set(0, "x");
  set(100, fmt::format("{:07o}", mode));
  set(124, fmt::format("{:011o}", content.size()));
  set(148, "        ");
  header[156] = type;
  set(157, type == '1' || type == '2' ? "x" : "");
  set(257, {"ustar\00000", 8});
  const auto add = [](int sum, unsigned char byte) { return sum + byte; };
  set(148, fmt::format("{:07o}", std::accumulate(header.begin(), header.end(), 0, add)));
  return header.append(content).append((512 - content.size() % 512) % 512, '\0');
}

inline std::string tar_of(const std::vector<TarEntry>& entries) {
  std::string tar;
  for (TarEntry entry : entries) {
    entry.pax["path"] = entry.path;
    if (entry.type == '1' || entry.type == '2') entry.pax["linkpath"] = entry.data;
    std::string records;
    for (const auto& [key, value] : entry.pax)
      records += fmt::format("{:06} {}={}\n", key.size() + value.size() + 9, key, value);
    tar +=
        tar_record('x', 0, records) + tar_record(entry.type, entry.mode, entry.type == '0' ? entry.data : "");
  }
  return tar.append(1024, '\0');
}

// Empty if they make no layer.
inline sys::Fd disk_of(const std::vector<std::string>& layers, bool is_layer = false,
                       std::uint64_t max_bytes = 8 * kGiB) {
  std::vector<image::LayerInput> inputs;
  inputs.reserve(layers.size());
  for (const std::string& layer : layers)
    inputs.push_back({std::to_string(inputs.size() + 1), sys::make_sealed_file("layer", layer)});
  sys::Fd disk = sys::make_memory_file("disk");
  return image::write_layers(inputs, disk, is_layer, max_bytes) ? std::move(disk) : sys::Fd();
}

struct DiskFile {
  unsigned mode = 0;
  std::string data;
  unsigned links = 0;  // Zero for a folder.
  std::map<std::string, std::string> attributes;

  bool operator==(const DiskFile&) const = default;
};
inline std::ostream& operator<<(std::ostream& out, const DiskFile& file) {
  return out << fmt::format("{:o} {} x{}", file.mode, sys::quote(file.data, 20), file.links);
}
// By path, each with a slash in front.
using DiskFiles = std::map<std::string, DiskFile>;

class DiskReader {
 public:
  explicit DiskReader(const sys::Fd& disk) {
    ext2_filsys opened = nullptr;
    require(ext2fs_open(sys::path_of(disk).c_str(), EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &opened));
    fs_.reset(opened);
  }

  DiskFiles list() {
    DiskFiles files;
    list(EXT2_ROOT_INO, "", files);
    files.erase("/lost+found");
    return files;
  }

 private:
  using Names = std::map<std::string, ext2_ino_t>;

  static void require(errcode_t code) {
    if (code != 0) throw std::logic_error(fmt::format("libext2fs fails with {}", code));
  }

  void list(ext2_ino_t folder, const std::string& path, DiskFiles& files) {
    Names names;
    const auto keep = [](ext2_dir_entry* entry, int, int, char*, void* all) {
      static_cast<Names*>(all)->emplace(std::string(entry->name, ext2fs_dirent_name_len(entry)),
                                        entry->inode);
      return 0;
    };
    require(ext2fs_dir_iterate(fs_.get(), folder, 0, nullptr, keep, &names));
    for (const auto& [name, inode] : names) {
      if (name == "." || name == "..") continue;
      const std::string child = fmt::format("{}/{}", path, name);
      files[child] = read(inode);
      if (S_ISDIR(files[child].mode)) list(inode, child, files);
    }
  }

  DiskFile read(ext2_ino_t number) {
    ext2_inode inode{};
    require(ext2fs_read_inode(fs_.get(), number, &inode));
    DiskFile file{.mode = inode.i_mode, .links = S_ISDIR(inode.i_mode) ? 0U : inode.i_links_count};
    if (ext2fs_is_fast_symlink(&inode) != 0) {
      file.data.assign(reinterpret_cast<const char*>(inode.i_block), inode.i_size);
    } else if (S_ISREG(inode.i_mode) || S_ISLNK(inode.i_mode)) {
      ext2_file_t opened = nullptr;
      require(ext2fs_file_open(fs_.get(), number, 0, &opened));
      file.data.resize(EXT2_I_SIZE(&inode));
      require(ext2fs_file_read(opened, file.data.data(), file.data.size(), nullptr));
      require(ext2fs_file_close(opened));
    }
    ext2_xattr_handle* handle = nullptr;
    require(ext2fs_xattrs_open(fs_.get(), number, &handle));
    require(ext2fs_xattrs_read(handle));
    // NOLINTNEXTLINE(readability-non-const-parameter): libext2fs decides the type.
    const auto keep = [](char* name, char* value, std::size_t size, void* owner) {
      static_cast<DiskFile*>(owner)->attributes[name] = std::string(value, size);
      return 0;
    };
    require(ext2fs_xattrs_iterate(handle, keep, &file));
    require(ext2fs_xattrs_close(&handle));
    return file;
  }

  std::unique_ptr<struct_ext2_filsys, void (*)(ext2_filsys)> fs_{nullptr, ext2fs_free};
};

}  // namespace paddock::test
