#pragma once

#include "image/archive.h"
#include "image/file_tree.h"

// From tar archives to an ext4 image. Nothing is unpacked on the host, so this needs no privilege, and no
// path in an archive means anything outside the image. All of it blocks.
namespace paddock::image {

// Puts the content of archives' files on the disk, and the rest in memory. Threads may share it.
class LayerReader {
 public:
  LayerReader(BlockStore& store, std::uint64_t max_bytes);

  // Takes `source` to its end.
  std::vector<Change> read(const TarReader::Source& source);

 private:
  Change read_entry(archive_entry* entry, TarReader& tar, BlockWriter& writer);
  std::string keep_path(const char* path);
  Metadata read_metadata(archive_entry* entry);

  BlockStore& store_;
  Allowance bytes_;
  Allowance entries_;
  Allowance text_;
};

struct LayerInput {
  std::string name;  // For errors.
  sys::Fd file;
};

// The work of `convert`, in this process. `disk` is an empty file.
bool write_layers(const std::vector<LayerInput>& layers, const sys::Fd& disk, bool is_layer,
                  std::uint64_t max_bytes);

}  // namespace paddock::image
