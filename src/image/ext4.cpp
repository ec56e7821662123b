#include "image/ext4.h"

#include <sys/sysmacros.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <unordered_map>

#include <ext2fs/ext2fs.h>

#include "image/ext4_blocks.h"
#include "image/file_tree.h"
#include "sys/ids.h"
#include "sys/process.h"

namespace paddock::image {
namespace {

constexpr std::uint32_t kInodeSize = 256;
constexpr std::uint32_t kInodesInBlock = kBlockSize / kInodeSize;
constexpr std::uint32_t kGroupSize = 8 * kBlockSize;  // In blocks, and at most in inodes: one bitmap's bits.

void check_ext4(errcode_t code, std::string_view action) {
  if (code == 0) return;
  if (code < EXT2_ET_BASE)
    throw Error::system(static_cast<int>(code), fmt::format("{} of a disk image", action));
  initialize_ext2_error_table();
  throw Error(ErrorKind::internal, "cannot {} of a disk image: {}", action, error_message(code));
}

std::uint32_t divide_up(std::uint32_t amount, std::uint32_t unit) { return (amount + unit - 1) / unit; }

void set_metadata(ext2_inode_large& fields, const Metadata& metadata) {
  fields.i_extra_isize = sizeof fields - EXT2_GOOD_OLD_INODE_SIZE;
  fields.i_mode = static_cast<std::uint16_t>(metadata.mode);
  fields.i_uid = static_cast<std::uint16_t>(metadata.uid);
  fields.i_gid = static_cast<std::uint16_t>(metadata.gid);
  ext2fs_set_i_uid_high(fields, metadata.uid >> 16);
  ext2fs_set_i_gid_high(fields, metadata.gid >> 16);
  // 32 bits with a sign, and two more beside the nanoseconds.
  const auto seconds = std::clamp<std::int64_t>(metadata.modified.tv_sec, INT32_MIN, INT32_MAX + (3LL << 32));
  const auto epoch = static_cast<std::uint32_t>((seconds - static_cast<std::int32_t>(seconds)) >> 32);
  fields.i_atime = fields.i_ctime = fields.i_mtime = static_cast<std::uint32_t>(seconds);
  fields.i_atime_extra = fields.i_ctime_extra = fields.i_mtime_extra =
      static_cast<std::uint32_t>(metadata.modified.tv_nsec) << EXT4_EPOCH_BITS | epoch;
}

void set_size(ext2_inode_large& fields, std::uint64_t size) {
  fields.i_size = static_cast<std::uint32_t>(size);
  fields.i_size_high = size >> 32;
}

// The disk has the group descriptors, the files' content, folders and extent trees, and then the bitmaps, the
// inodes and extended attributes. So its size need not be known until all but the last three are written.
class FilesystemWriter {
 public:
  explicit FilesystemWriter(BlockStore& store) : store_(store), writer_(store) {
    std::memcpy(seed_.data(), sys::random_bytes(sizeof seed_).data(), sizeof seed_);
  }

  void write(const Node& root) {
    inodes_.push_back({.node = &root, .number = EXT2_ROOT_INO, .parent = EXT2_ROOT_INO});
    // NOLINTNEXTLINE(modernize-loop-convert): each folder adds its children.
    for (std::size_t i = 0; i < inodes_.size(); ++i) describe(inodes_[i]);
    writer_.flush();
    start_filesystem();
    for (Inode& inode : inodes_) write_inode(inode);
    free_unused_blocks();
    check_ext4(ext2fs_calculate_summary_stats(fs_.get(), 0), "count the blocks");
    // libext2fs counts them also without the feature, to which e2fsck objects.
    for (dgrp_t group = 0; group < fs_->group_desc_count; ++group)
      ext2fs_bg_itable_unused_set(fs_.get(), group, 0);
    ext2fs_mark_bb_dirty(fs_.get());
    ext2fs_mark_ib_dirty(fs_.get());
    check_ext4(ext2fs_flush2(fs_.get(), EXT2_FLAG_FLUSH_NO_SYNC), "write the tables");
    check_ext4(io_channel_flush(fs_->io), "finish the writing");
  }

 private:
  struct Inode {
    const Node* node = nullptr;
    std::string_view name;  // One of them, for errors.
    std::uint32_t number = 0;
    std::uint32_t parent = 0;
    std::uint32_t links = 1;
    ext2_inode_large fields{};
  };

  std::uint32_t last_number() const { return EXT2_GOOD_OLD_FIRST_INO + inodes_.size() - 2; }

  void describe(Inode& inode) {
    const Node& node = *inode.node;
    ext2_inode_large& fields = inode.fields;
    set_metadata(fields, node.metadata);
    if (!node.metadata.attributes.empty()) ++with_attributes_;
    if (node.is_folder()) {
      const std::string blocks = encode_folder(inode.number, inode.parent, number_children(inode), seed_);
      set_content(fields, writer_.add(blocks), blocks.size());
      if (blocks.size() > kBlockSize) fields.i_flags |= EXT2_INDEX_FL;
    } else if (S_ISREG(node.metadata.mode)) {
      set_content(fields, node.content, node.size);
    } else if (node.target.size() >= sizeof fields.i_block) {
      set_content(fields, writer_.add(node.target), node.target.size());
    } else if (S_ISLNK(node.metadata.mode)) {
      std::memcpy(fields.i_block, node.target.data(), node.target.size());
      set_size(fields, node.target.size());
    } else {
      const std::uint32_t low = minor(node.device);
      fields.i_block[1] = (low & 0xff) | (major(node.device) & 0xfff) << 8 | (low & ~0xffU) << 12;
    }
  }

  std::vector<FolderEntry> number_children(Inode& folder) {
    std::vector<FolderEntry> entries;
    ++folder.links;
    for (const auto& [name, child] : folder.node->children) {
      Inode*& inode = by_node_[child.node.get()];
      if (inode == nullptr) {
        inodes_.push_back({child.node.get(), name, last_number() + 1, folder.number});
        inode = &inodes_.back();
      } else if (++inode->links > EXT2_LINK_MAX) {
        throw Error(ErrorKind::invalid, "{} has more than {} hard links", sys::quote(name), EXT2_LINK_MAX);
      }
      if (child.node->is_folder()) ++folder.links;
      entries.push_back({name, inode->number, child.node->metadata.mode});
    }
    if (folder.links > EXT2_LINK_MAX) folder.links = 1;  // Which stands for "many".
    return entries;
  }

  void set_content(ext2_inode_large& fields, const Runs& content, std::uint64_t size) {
    const ExtentTree tree = write_extent_tree(content, writer_);
    std::memcpy(fields.i_block, tree.root.data(), tree.root.size());
    fields.i_flags |= EXT4_EXTENTS_FL;
    set_size(fields, size);
    std::uint64_t sectors = 0;
    for (const Runs* runs : {&content, &tree.blocks}) {
      for (const Run& run : *runs) {
        used_.push_back({run.on_disk, run.count});
        sectors += run.count * (kBlockSize / 512);
      }
    }
    fields.i_blocks = static_cast<std::uint32_t>(sectors);
    fields.osd2.linux2.l_i_blocks_hi = sectors >> 32;
  }

  ext2_super_block plan_superblock() const {
    const std::uint32_t inodes = last_number() + 1;
    const std::uint32_t blocks = store_.end() + with_attributes_ + divide_up(inodes, kInodesInBlock);
    // Each group adds two bitmaps, and rounds up its table of inodes.
    const std::uint32_t groups = std::max(divide_up(blocks, kGroupSize - 3), divide_up(inodes, kGroupSize));
    const std::uint32_t table = divide_up(inodes, groups * kInodesInBlock);
    ext2_super_block plan{};
    // libext2fs would drop a last group that is hardly larger than its tables.
    plan.s_blocks_count = std::max(blocks + 3 * groups, (groups - 1) * kGroupSize + table + 64);
    plan.s_inodes_count = groups * table * kInodesInBlock;
    plan.s_log_block_size = 2;
    plan.s_log_groups_per_flex = 4;
    plan.s_rev_level = EXT2_DYNAMIC_REV;
    plan.s_inode_size = kInodeSize;
    // No journal, as nothing writes to it, and no checksums, which would cost the guest time at every read.
    plan.s_feature_compat =
        EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX | EXT4_FEATURE_COMPAT_SPARSE_SUPER2;
    plan.s_feature_incompat =
        EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_EXTENTS | EXT4_FEATURE_INCOMPAT_FLEX_BG;
    plan.s_feature_ro_compat = EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
                               EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_DIR_NLINK |
                               EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE;
    return plan;
  }

  void start_filesystem() {
    ext2_super_block plan = plan_superblock();
    const std::uint32_t table_blocks = plan.s_inodes_count / kInodesInBlock;
    store_.charge(table_blocks);
    const int disk = store_.disk().get();
    sys::require_room(store_.disk(), (table_blocks + with_attributes_) * kBlockSize);
    sys::check(::ftruncate(disk, static_cast<off_t>(plan.s_blocks_count * kBlockSize)), "size a disk image");
    const int its_own = sys::check(::fcntl(disk, F_DUPFD_CLOEXEC, 0), "copy a descriptor");
    ext2_filsys made = nullptr;
    check_ext4(
        ext2fs_initialize(std::to_string(its_own).c_str(), EXT2_FLAG_64BITS, &plan, unixfd_io_manager, &made),
        "make the tables");
    fs_.reset(made);

    ext2_super_block& super = *made->super;
    std::memcpy(super.s_uuid, sys::random_bytes(sizeof super.s_uuid).data(), sizeof super.s_uuid);
    std::memcpy(super.s_hash_seed, seed_.data(), sizeof seed_);
    super.s_def_hash_version = EXT2_HASH_HALF_MD4;
    super.s_flags = EXT2_FLAGS_SIGNED_HASH;
    super.s_default_mount_opts = EXT2_DEFM_XATTR_USER | EXT2_DEFM_ACL;
    super.s_max_mnt_count = -1;

    blk64_t next = store_.end();
    for (dgrp_t group = 0; group < made->group_desc_count; ++group) {
      ext2fs_block_bitmap_loc_set(made, group, next++);
      ext2fs_inode_bitmap_loc_set(made, group, next++);
      ext2fs_inode_table_loc_set(made, group, next);
      next += made->inode_blocks_per_group;
    }
    used_.push_back({0, 1 + made->desc_blocks});
    ext2fs_mark_block_bitmap_range2(made->block_map, 0, next);
    for (ext2_ino_t reserved = 1; reserved < EXT2_GOOD_OLD_FIRST_INO; ++reserved)
      ext2fs_mark_inode_bitmap2(made->inode_map, reserved);
  }

  void write_inode(Inode& inode) {
    inode.fields.i_links_count = inode.links;
    check_ext4(ext2fs_write_inode_full(fs_.get(), inode.number, reinterpret_cast<ext2_inode*>(&inode.fields),
                                       sizeof inode.fields),
               "write an inode");
    ext2fs_inode_alloc_stats2(fs_.get(), inode.number, 1, inode.node->is_folder() ? 1 : 0);
    if (!inode.node->metadata.attributes.empty()) write_attributes(inode);
  }

  void write_attributes(const Inode& inode) {
    ext2_xattr_handle* opened = nullptr;
    check_ext4(ext2fs_xattrs_open(fs_.get(), inode.number, &opened), "open extended attributes");
    const auto close = [](ext2_xattr_handle* handle) { ext2fs_xattrs_close(&handle); };
    const std::unique_ptr<ext2_xattr_handle, decltype(close)> handle(opened, close);
    std::size_t size = 0;
    for (const auto& [name, value] : inode.node->metadata.attributes) {
      const errcode_t code = ext2fs_xattr_set(opened, name.c_str(), value.data(), value.size());
      const bool is_malformed =
          code == EINVAL || code == ENOMEM;  // The second, for an ACL that is cut short.
      if (is_malformed || code == EXT2_ET_EA_NO_SPACE) {
        throw Error(ErrorKind::invalid, "the extended attribute {} of {} is {}", sys::quote(name),
                    sys::quote(inode.name), is_malformed ? "malformed" : "beyond a file's 4 KiB for those");
      }
      check_ext4(code, "write extended attributes");
      size += EXT2_EXT_ATTR_LEN(name.size()) + EXT2_EXT_ATTR_SIZE(value.size());
    }
    if (size > kInodeSize - sizeof inode.fields - 8) store_.charge(1);
  }

  // Those of files that a later layer replaced or removed, and the ends of windows.
  void free_unused_blocks() {
    std::ranges::sort(used_, {}, &sys::Extent::offset);
    used_.push_back({store_.end(), 0});
    std::uint64_t start = 0;
    for (const sys::Extent& extent : used_) {
      if (const std::uint64_t count = extent.offset - start; count > 0) {
        ext2fs_unmark_block_bitmap_range2(fs_->block_map, start, count);
        // Where the host cannot do this, it only loses room.
        ::fallocate(store_.disk().get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                    static_cast<off_t>(start * kBlockSize), static_cast<off_t>(count * kBlockSize));
      }
      start = extent.end();
    }
  }

  BlockStore& store_;
  BlockWriter writer_;
  HashSeed seed_{};
  std::deque<Inode> inodes_;
  std::unordered_map<const Node*, Inode*> by_node_;
  std::uint32_t with_attributes_ = 0;  // Each may need a block for them.
  std::vector<sys::Extent> used_;      // In blocks.
  std::unique_ptr<struct_ext2_filsys, void (*)(struct_ext2_filsys*)> fs_{nullptr, ext2fs_free};
};

}  // namespace

void make_scratch_disk(const fs::path& path, std::uint64_t size) {
  sys::write_file(path, "");
  fs::resize_file(path, size);
  // Holes read as zeros, so neither mke2fs nor the guest has anything to initialise.
  sys::run_program(
      {"mke2fs", "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", "8192", "-m", "0", "-O",
       "sparse_super2,^resize_inode,^orphan_file", "-E",
       "assume_storage_prezeroed=1,nodiscard,num_backup_sb=0,packed_meta_blocks=1,root_owner=0:0", path});
}

void write_filesystem(const Node& root, BlockStore& store) { FilesystemWriter(store).write(root); }

}  // namespace paddock::image
