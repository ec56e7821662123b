#pragma once

#include <sys/stat.h>

#include <map>
#include <memory>

#include "image/blocks.h"

// An image's files, in memory but for their content, and what OCI layers do to them.
namespace paddock::image {

constexpr std::uint64_t kMaxEntries = 1'000'000;
constexpr std::size_t kMaxDepth = 256;

struct Metadata {
  std::uint32_t mode = S_IFDIR | 0755;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  timespec modified{};
  std::map<std::string, std::string> attributes;
};

struct Node {
  struct Child {
    std::shared_ptr<Node> node;  // Hard links share one.
    std::size_t layer = 0;       // The last to write it, or anything in it.
  };

  bool is_folder() const { return S_ISDIR(metadata.mode); }
  bool is_whiteout() const { return S_ISCHR(metadata.mode) && device == 0; }

  Metadata metadata;
  std::uint64_t size = 0;
  Runs content;
  std::string target;  // A symbolic link's.
  dev_t device = 0;

  std::map<std::string, Child, std::less<>> children;
  std::size_t emptied_by = 0;  // The last layer to hide all that those before it had in this folder.
};

// One entry of a layer. Its paths are normal.
struct Change {
  std::string path;
  std::shared_ptr<Node> node;  // Null for a hard link.
  std::string original;        // A hard link's.
};

// The path without ".", "..", and slashes at its ends. The root is the empty string.
std::string normal_path(std::string_view path);

class FileTree {
 public:
  // As `Conversion::is_layer`.
  explicit FileTree(bool is_layer);

  // False if the outcome depends on what is beneath the tree, which is then of no more use.
  bool apply(std::vector<Change> layer);
  // The root of the disk. No layer may follow.
  std::shared_ptr<const Node> finish();

 private:
  enum class IfAbsent : std::uint8_t { make, give_up };
  struct Place {
    Node* folder = nullptr;
    bool shows_beneath = false;  // Whether it may have more files on the disks beneath.
  };

  void apply_one(Change& change);
  Place walk(std::string_view path, IfAbsent if_absent);
  std::shared_ptr<Node> find_original(const Change& link);
  void put(Place place, std::string_view name, std::shared_ptr<Node> node);
  void hide(Place place, std::string_view name);
  void hide_children(Node& folder);

  bool is_layer_;
  std::shared_ptr<Node> root_ = std::make_shared<Node>();
  std::size_t layer_ = 0;
  Allowance implicit_folders_;
};

}  // namespace paddock::image
