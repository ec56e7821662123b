#include "image/ext4.h"

#include <archive_entry.h>
#include <sys/stat.h>

#include <ext2fs/ext2fs.h>

#include "sys/process.h"

namespace paddock::image {
namespace {

void check_ext4(errcode_t code, std::string_view action, std::string_view object = "") {
  if (code == 0) return;
  initialize_ext2_error_table();
  throw Error(ErrorKind::internal, "cannot {}{} in a disk image: {}", action,
              object.empty() ? "" : " " + sys::quote(object), error_message(code));
}

void make_filesystem(const fs::path& path, std::uint64_t size, const std::string& features,
                     const std::string& bytes_per_inode) {
  sys::write_file(path, "");
  fs::resize_file(path, size);
  // Holes read as zeros, so neither mke2fs nor the guest has anything to initialise.
  sys::run_program(
      {"mke2fs", "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", bytes_per_inode, "-m", "0", "-O",
       "sparse_super2,^resize_inode," + features, "-E",
       "assume_storage_prezeroed=1,nodiscard,num_backup_sb=0,packed_meta_blocks=1,root_owner=0:0", path});
}

int directory_entry_type(unsigned mode) {
  if (S_ISDIR(mode)) return EXT2_FT_DIR;
  if (S_ISLNK(mode)) return EXT2_FT_SYMLINK;
  if (S_ISFIFO(mode)) return EXT2_FT_FIFO;
  return EXT2_FT_REG_FILE;
}

struct CloseExt4File {
  void operator()(ext2_file* file) const { ext2fs_file_close(file); }
};

std::unique_ptr<ext2_file, CloseExt4File> open_inode(ext2_filsys fs, ext2_ino_t inode, int flags) {
  ext2_file_t file = nullptr;
  check_ext4(ext2fs_file_open(fs, inode, flags, &file), "open a file");
  return std::unique_ptr<ext2_file, CloseExt4File>(file);
}

}  // namespace

void make_scratch_disk(const fs::path& path, std::uint64_t size) {
  make_filesystem(path, size, "^orphan_file", "8192");
}

Ext4Image::Ext4Image(const fs::path& path, std::uint64_t capacity)
    : fs_(nullptr, ext2fs_free), folders_{{"", EXT2_ROOT_INO}}, buffer_(kMiB, '\0') {
  // It is only ever mounted read-only, and checksums would cost the guest time at every read.
  make_filesystem(path, capacity, "^has_journal,^metadata_csum,uninit_bg", "16384");
  ext2_filsys opened = nullptr;
  check_ext4(ext2fs_open(path.c_str(), EXT2_FLAG_RW | EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &opened),
             "start");
  fs_.reset(opened);
  check_ext4(ext2fs_read_bitmaps(opened), "read the bitmaps");
}

void Ext4Image::add(const std::string& path, archive_entry* entry, TarReader& tar) {
  const unsigned mode = archive_entry_mode(entry);
  // The guest's /dev comes from its kernel.
  if (path.empty() || S_ISCHR(mode) || S_ISBLK(mode) || S_ISSOCK(mode)) return;
  const Inode folder = find(fs::path(path).parent_path());
  const std::string name = fs::path(path).filename();

  if (const char* original = archive_entry_hardlink(entry)) {
    const Inode inode = find(normal_path(original));
    ext2_inode fields{};
    check_ext4(ext2fs_read_inode(fs_.get(), inode, &fields), "read", original);
    ++fields.i_links_count;
    check_ext4(ext2fs_write_inode(fs_.get(), inode, &fields), "link", path);
    link(folder, name, inode, fields.i_mode);
    return;
  }
  const Inode inode = make_inode(folder, name, entry);
  link(folder, name, inode, mode);
  if (S_ISDIR(mode)) folders_[path] = inode;
  if (S_ISREG(mode)) write_content(inode, tar);
  write_attributes(inode, entry);
}

Ext4Image::Inode Ext4Image::find(const std::string& path) {
  if (const auto folder = folders_.find(path); folder != folders_.end()) return folder->second;
  ext2_ino_t inode = 0;
  check_ext4(ext2fs_namei(fs_.get(), EXT2_ROOT_INO, EXT2_ROOT_INO, path.c_str(), &inode), "find", path);
  return inode;
}

Ext4Image::Inode Ext4Image::make_inode(Inode folder, const std::string& name, archive_entry* entry) {
  const unsigned mode = archive_entry_mode(entry);
  ext2_ino_t inode = 0;
  check_ext4(ext2fs_new_inode(fs_.get(), folder, static_cast<int>(mode), nullptr, &inode), "make", name);
  if (S_ISDIR(mode)) {
    check_ext4(ext2fs_mkdir(fs_.get(), folder, inode, nullptr), "make", name);
  } else if (S_ISLNK(mode)) {
    check_ext4(ext2fs_symlink(fs_.get(), folder, inode, nullptr, archive_entry_symlink(entry)), "make", name);
  } else {
    ext2_inode fields{};
    fields.i_mode = static_cast<std::uint16_t>(mode);
    fields.i_links_count = 1;
    if (S_ISREG(mode)) {  // Opening the extents of an empty inode sets them up.
      ext2_extent_handle_t extents = nullptr;
      check_ext4(ext2fs_extent_open2(fs_.get(), inode, &fields, &extents), "make", name);
      ext2fs_extent_free(extents);
    }
    check_ext4(ext2fs_write_new_inode(fs_.get(), inode, &fields), "make", name);
    ext2fs_inode_alloc_stats2(fs_.get(), inode, 1, 0);
  }
  return inode;
}

void Ext4Image::link(Inode folder, const std::string& name, Inode inode, unsigned mode) {
  const auto attempt = [&] {
    return ext2fs_link(fs_.get(), folder, name.c_str(), inode, directory_entry_type(mode));
  };
  errcode_t code = attempt();
  if (code == EXT2_ET_DIR_NO_SPACE) {
    check_ext4(ext2fs_expand_dir(fs_.get(), folder), "make room for", name);
    code = attempt();
  }
  check_ext4(code, "add", name);
}

void Ext4Image::write_content(Inode inode, TarReader& tar) {
  const auto file = open_inode(fs_.get(), inode, EXT2_FILE_WRITE);
  for (auto part = tar.read(buffer_); !part.empty(); part = tar.read(buffer_)) {
    check_ext4(ext2fs_file_write(file.get(), part.data(), part.size(), nullptr), "write a file");
  }
  check_ext4(ext2fs_file_flush(file.get()), "write a file");
}

void Ext4Image::write_attributes(Inode inode, archive_entry* entry) {
  ext2_inode fields{};
  check_ext4(ext2fs_read_inode(fs_.get(), inode, &fields), "read an inode");
  const auto uid = static_cast<std::uint32_t>(archive_entry_uid(entry));
  const auto gid = static_cast<std::uint32_t>(archive_entry_gid(entry));
  fields.i_mode = static_cast<std::uint16_t>(archive_entry_mode(entry));
  fields.i_uid = static_cast<std::uint16_t>(uid);
  fields.i_gid = static_cast<std::uint16_t>(gid);
  ext2fs_set_i_uid_high(fields, uid >> 16);
  ext2fs_set_i_gid_high(fields, gid >> 16);
  fields.i_atime = fields.i_ctime = fields.i_mtime = static_cast<std::uint32_t>(archive_entry_mtime(entry));
  check_ext4(ext2fs_write_inode(fs_.get(), inode, &fields), "write an inode");

  if (archive_entry_xattr_reset(entry) == 0) return;
  ext2_xattr_handle* opened = nullptr;
  check_ext4(ext2fs_xattrs_open(fs_.get(), inode, &opened), "open extended attributes");
  const auto close = [](ext2_xattr_handle* handle) { ext2fs_xattrs_close(&handle); };
  const std::unique_ptr<ext2_xattr_handle, decltype(close)> attributes(opened, close);
  check_ext4(ext2fs_xattrs_read(opened), "read extended attributes");
  const char* name = nullptr;
  const void* value = nullptr;
  std::size_t size = 0;
  while (archive_entry_xattr_next(entry, &name, &value, &size) == 0) {
    check_ext4(ext2fs_xattr_set(opened, name, value, size), "set", name);
  }
}

std::string Ext4Image::read_file(const std::string& path) {
  const auto file = open_inode(fs_.get(), find(path), 0);
  std::string content(ext2fs_file_get_size(file.get()), '\0');
  unsigned count = 0;
  check_ext4(ext2fs_file_read(file.get(), content.data(), content.size(), &count), "read", path);
  return content;
}

void Ext4Image::finish() {
  ext2_filsys open = fs_.release();
  check_ext4(ext2fs_close_free(&open), "finish writing");
}

std::string normal_path(const char* path) {
  if (path == nullptr) throw Error(ErrorKind::invalid, "an archive has an entry without a name");
  std::string normal = (fs::path("/") / path).lexically_normal().relative_path();
  if (normal.ends_with('/')) normal.pop_back();
  return normal;
}

}  // namespace paddock::image
