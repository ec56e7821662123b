#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <boost/describe.hpp>

#include "sys/time.h"

// Files in a guest. A path may begin with "~/", or be relative to the template's working folder.
namespace paddock::model {

enum class FileType : std::uint8_t { file, directory, symlink, other };
BOOST_DESCRIBE_ENUM(FileType, file, directory, symlink, other)

// Extended attributes, by their names less "user.".
using FileAttributes = std::map<std::string, std::string>;

// What takes more than a `stat` to find out.
struct FileDetails {
  std::string owner;
  std::string group;
  FileAttributes attributes;
  // For a link that leads somewhere: where, with every link on the way resolved, and what is there.
  std::optional<std::string> final_path;
  FileType final_type = FileType::other;
  std::uint32_t final_mode = 0;
};
BOOST_DESCRIBE_STRUCT(FileDetails, (), (owner, group, attributes, final_path, final_type, final_mode))

struct FileInfo {
  std::string path;
  FileType file_type = FileType::file;
  std::uint64_t size_bytes = 0;
  std::uint32_t mode = 0;  // The permissions alone.
  Time modified_at;
  std::uint32_t owner_uid = 0;
  std::uint32_t owner_gid = 0;
  std::optional<std::string> symlink_target;
  std::uint64_t link_count = 0;
  std::optional<FileDetails> details;
};
BOOST_DESCRIBE_STRUCT(FileInfo, (),
                      (path, file_type, size_bytes, mode, modified_at, owner_uid, owner_gid, symlink_target,
                       link_count, details))

// `read` and `pack` give bytes, and `write` and `unpack` take them. A tree is a tar archive of a folder's
// content.
enum class FileVerb : std::uint8_t { stat, list, read, pack, write, unpack, mkdir, remove, rename };
BOOST_DESCRIBE_ENUM(FileVerb, stat, list, read, pack, write, unpack, mkdir, remove, rename)

// One of several files whose contents follow each other in a write's input.
struct FilePart {
  std::string path;
  std::uint64_t size = 0;
  bool append = false;
};
BOOST_DESCRIBE_STRUCT(FilePart, (), (path, size, append))

// Makes a repeat of the request return the first one's result.
struct Once {
  std::string key;
  std::string fingerprint;
};
BOOST_DESCRIBE_STRUCT(Once, (), (key, fingerprint))

constexpr std::size_t kMaxListedFiles = 10'000;

// Each verb reads only its own arguments.
struct FileRequest {
  FileVerb verb = FileVerb::stat;
  std::string path;
  std::optional<std::string> user;
  std::string new_path;
  std::uint32_t depth = 1;
  std::uint64_t offset = 0;
  std::optional<std::uint64_t> length;
  std::optional<std::uint32_t> mode;
  bool follow = false;  // A link, in a `stat`.
  bool append = false;
  bool parents = false;
  bool recursive = false;
  std::vector<FilePart> batch;  // In place of `path`.
  std::optional<Once> once;
  // No permission is checked. The user only gives paths their home, and owns what is made or written.
  bool privileged = false;
  // The result has the details of what was examined, listed, made or renamed, and the paths that were
  // written.
  bool detailed = false;
  // A written file gets these, in place of those that it had under the prefix.
  std::optional<std::string> attribute_prefix;
  FileAttributes attributes;
};
BOOST_DESCRIBE_STRUCT(FileRequest, (),
                      (verb, path, user, new_path, depth, offset, length, mode, follow, append, parents,
                       recursive, batch, once, privileged, detailed, attribute_prefix, attributes))

struct FileResult {
  std::vector<FileInfo> entries;
  std::optional<std::uint64_t> bytes;  // Unset for a read whose length shows only at its end.
  std::uint64_t files = 0;
};
BOOST_DESCRIBE_STRUCT(FileResult, (), (entries, bytes, files))

// `unknown` means that events were lost.
enum class FileEventKind : std::uint8_t { created, modified, removed, renamed, chmod, unknown };
BOOST_DESCRIBE_ENUM(FileEventKind, created, modified, removed, renamed, chmod, unknown)

struct FileEvent {
  std::string path;
  FileEventKind kind = FileEventKind::unknown;

  bool operator==(const FileEvent&) const = default;
};
BOOST_DESCRIBE_STRUCT(FileEvent, (), (path, kind))

struct WatchRequest {
  std::string path;
  bool recursive = false;
  std::optional<std::string> user;
  bool privileged = false;
  bool local_only = false;  // Refuses a filesystem that others can change unseen, such as a volume.
};
BOOST_DESCRIBE_STRUCT(WatchRequest, (), (path, recursive, user, privileged, local_only))

enum class KeptWatchVerb : std::uint8_t { open, take, close };
BOOST_DESCRIBE_ENUM(KeptWatchVerb, open, take, close)

// A watch whose events stay in the guest until they are taken, so it lasts through a suspend or a fork.
struct KeptWatchRequest {
  KeptWatchVerb verb = KeptWatchVerb::take;
  std::string id;
  WatchRequest watch;  // To open.
};
BOOST_DESCRIBE_STRUCT(KeptWatchRequest, (), (verb, id, watch))

struct KeptEvents {
  std::string root;
  std::vector<FileEvent> events;  // Relative to that.
};
BOOST_DESCRIBE_STRUCT(KeptEvents, (), (root, events))

enum class ChangeVerb : std::uint8_t { enable, disable, report };
BOOST_DESCRIBE_ENUM(ChangeVerb, enable, disable, report)

// About the guest's record of which files have changed.
struct ChangeRequest {
  ChangeVerb verb = ChangeVerb::report;
  std::optional<std::string> user;
  std::vector<std::string> roots;
  std::vector<std::string> include_globs;
  std::vector<std::string> exclude_globs;
  bool use_default_excludes = true;
  std::optional<Time> since;
  std::uint64_t cursor = 0;
};
BOOST_DESCRIBE_STRUCT(ChangeRequest, (),
                      (verb, user, roots, include_globs, exclude_globs, use_default_excludes, since, cursor))

struct ChangedFile {
  std::string root;
  std::string path;
  Time last_modified_at;
  std::vector<FileEventKind> kinds;
};
BOOST_DESCRIBE_STRUCT(ChangedFile, (), (root, path, last_modified_at, kinds))

struct ChangeReport {
  std::vector<ChangedFile> files;
  std::optional<Time> observed_since;  // Unset while nothing is recorded.
  std::optional<Time> retained_since;
  std::uint64_t cursor = 0;
  bool overflowed = false;
};
BOOST_DESCRIBE_STRUCT(ChangeReport, (), (files, observed_since, retained_since, cursor, overflowed))

}  // namespace paddock::model
