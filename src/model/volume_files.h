#pragma once

#include "model/guest.h"

namespace paddock::model {

struct VolumeEntry {
  FileInfo info;
  Time accessed_at;
  Time changed_at;
};

struct FileOwnership {
  std::optional<std::uint32_t> uid;
  std::optional<std::uint32_t> gid;
  std::optional<std::uint32_t> mode;  // The permissions alone.
};
BOOST_DESCRIBE_STRUCT(FileOwnership, (), (uid, gid, mode))

// What is unset leaves it open to every user of a sandbox.
struct NewVolumeEntry {
  std::string path;
  FileOwnership ownership;
  bool force = false;  // Makes the folders on the way, replaces a file, and accepts a folder that is there.
};

struct VolumeReading {
  std::uint64_t length = 0;
  ByteSource content;  // It throws if the file is cut short meanwhile.
};

// Gives the next entries, and none at their end.
using EntrySource = std::function<Task<std::vector<VolumeEntry>>()>;

// A volume's files from outside any sandbox, one call at a time. The volume is the root of every path and of
// every link's target. A change is durable on return. Keep this for as long as a source that it gave.
class VolumeFiles {
 public:
  virtual ~VolumeFiles() = default;

  // These two take a link itself, and the others what it leads to.
  virtual Task<VolumeEntry> stat(std::string path) = 0;
  virtual Task<> remove(std::string path) = 0;  // With all that is in it.

  // Depth first, by name.
  virtual Task<EntrySource> list(std::string path, std::size_t depth) = 0;
  virtual Task<VolumeReading> read(std::string path) = 0;
  // The file appears only when it is whole.
  virtual Task<VolumeEntry> write(NewVolumeEntry file, ByteSource content) = 0;
  virtual Task<VolumeEntry> make_folder(NewVolumeEntry folder) = 0;
  virtual Task<VolumeEntry> change(std::string path, FileOwnership ownership) = 0;
};

}  // namespace paddock::model
