#pragma once

#include <sys/stat.h>

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "link/volume_protocol.h"
#include "sys/fd.h"

namespace paddock::volume {

namespace files = link::files;

// What a file is to guests, kept in an extended attribute. On the host it is a private file or folder,
// whatever it is to them: a symbolic link is a file that holds its target.
struct Label {
  files::NodeId id = 0;
  std::uint32_t mode = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t unused = 0;
};

struct Node {
  struct Name {
    Node* folder;
    std::string text;
  };

  files::NodeId id() const { return attributes.node; }
  bool is_folder() const { return S_ISDIR(attributes.mode); }
  Label label() const { return {id(), attributes.mode, attributes.uid, attributes.gid}; }
  Node* child(std::string_view name) const;

  files::Attributes attributes;
  std::vector<Name> names;
  std::map<std::string, Node*, std::less<>> children;
  ino_t host_inode = 0;
  std::uint64_t charge = 0;  // Against the volume's size.
  bool is_hidden = false;    // `held`, or a folder in it.
  std::shared_ptr<const sys::Fd> file;
};

// A volume's files, with an index of them that is read at the start. No other process changes them meanwhile.
// A file is reached only from its folder's descriptor, by a name in the index. Failures throw an errno.
class Tree {
 public:
  static constexpr std::uint64_t kBlock = 4096;
  static constexpr std::uint64_t kNameCharge = 512;
  static constexpr std::uint64_t kMaxNames = 2'000'000;

  Tree(const sys::Fd& data, std::uint64_t size_bytes);

  // Null if there is none that a client may see.
  Node* find(files::NodeId id);
  Node& held() { return *held_; }
  files::NodeId unused_id() const;
  files::Space space() const;

  Node& make(Node& folder, std::string_view name, Label label, std::string_view content = {});
  void link(Node& node, Node& folder, std::string_view name);
  // A node goes with its last name.
  void remove(Node& folder, std::string_view name);
  void rename(Node& from, std::string_view name, Node& to, std::string_view new_name);
  void exchange(Node& from, std::string_view name, Node& to, std::string_view other_name);

  std::string read(Node& node, std::uint64_t offset, std::size_t count);
  std::size_t write(Node& node, std::uint64_t offset, std::string_view data);
  void resize(Node& node, std::uint64_t size);
  void relabel(Node& node, Label label);
  void set_times(Node& node, files::Timestamp accessed, files::Timestamp modified);
  void sync(Node& node);

 private:
  Node& load_root(const char* name, files::NodeId id);
  void load(Node& folder, const std::string& name, std::vector<Node*>& unread);
  Node& add(Label label, const sys::Fd& file);
  void attach(Node& node, Node& folder, std::string_view name);
  void detach(Node& folder, std::string_view name);
  void drop_if_nameless(Node& node);
  std::shared_ptr<const sys::Fd> open(Node& node);
  void refresh(Node& node);
  void refresh(Node& node, const sys::Fd& file);
  void require_space(std::uint64_t bytes) const;
  void require_space_for_size(const Node& node, std::uint64_t size) const;
  void require_free_name(const Node& folder, std::string_view name, std::uint64_t more_bytes) const;
  void remove_draft() const;

  const sys::Fd& data_;
  std::uint64_t size_bytes_;
  std::uint64_t used_bytes_ = 0;
  std::uint64_t used_names_ = 0;
  std::uint64_t last_version_;
  std::unordered_map<files::NodeId, Node> nodes_;
  std::deque<files::NodeId> opened_;
  Node* held_ = nullptr;
};

[[noreturn]] void refuse(int cause);

}  // namespace paddock::volume
