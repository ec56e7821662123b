#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "image/archive.h"

struct struct_ext2_filsys;

namespace paddock::image {

// An empty, sparse disk for a sandbox to write to.
void make_scratch_disk(const fs::path& path, std::uint64_t size);

// Writes tar entries straight into a new ext4 image. Nothing is unpacked on the host, so it needs no
// privilege, and no path in the archive means anything outside the image.
class Ext4Image {
 public:
  Ext4Image(const fs::path& path, std::uint64_t capacity);

  // `path` is relative and its folder must have been added. A regular file's content is read from `tar`.
  void add(const std::string& path, archive_entry* entry, TarReader& tar);
  std::string read_file(const std::string& path);
  void finish();

 private:
  using Inode = std::uint32_t;

  Inode find(const std::string& path);
  Inode make_inode(Inode folder, const std::string& name, archive_entry* entry);
  void link(Inode folder, const std::string& name, Inode inode, unsigned mode);
  void write_content(Inode inode, TarReader& tar);
  void write_attributes(Inode inode, archive_entry* entry);

  std::unique_ptr<struct_ext2_filsys, void (*)(struct_ext2_filsys*)> fs_;
  std::map<std::string, Inode> folders_;
  std::string buffer_;
};

// The path without its leading "./" or "/" and trailing "/". The root is the empty string.
std::string normal_path(const char* path);

}  // namespace paddock::image
