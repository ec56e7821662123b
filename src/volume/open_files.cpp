#include "volume/open_files.h"

namespace paddock::volume {

void OpenFiles::require_room(const std::string& client) {
  if (by_client_[client].size() >= files::kMaxOpenFiles) refuse(ENFILE);
}

void OpenFiles::open(const std::string& client, Node& node) {
  if (node.is_folder()) return;
  if (node.attributes.links == 0) hold(client, node);  // A fork's child has its parent's.
  by_client_[client].insert(node.id());
}

Node& OpenFiles::make_draft(const std::string& client, Label label) {
  require_room(client);
  Node& draft = tree_.make(folder_of(client), std::to_string(label.id), label);
  by_client_[client].insert(draft.id());
  return draft;
}

void OpenFiles::close(const std::string& client, files::NodeId id) {
  by_client_[client].erase(id);
  Node* folder = tree_.held().child(client);
  const std::string name = std::to_string(id);
  if (folder != nullptr && folder->child(name) != nullptr) tree_.remove(*folder, name);
}

void OpenFiles::replace(const std::string& client, const std::set<files::NodeId>& ids) {
  by_client_.erase(client);
  if (Node* folder = tree_.held().child(client)) {
    const auto held = folder->children;
    for (const auto& [name, node] : held) {
      if (!ids.contains(node->id())) tree_.remove(*folder, name);
    }
  }
  for (const files::NodeId id : ids) {
    if (Node* node = tree_.find(id)) open(client, *node);
  }
}

void OpenFiles::forget(const std::string& client) {
  replace(client, {});
  if (tree_.held().child(client) != nullptr) tree_.remove(tree_.held(), client);
}

void OpenFiles::keep_if_open(Node& node) {
  if (node.attributes.links != 1) return;
  for (const auto& [client, ids] : by_client_) {
    if (ids.contains(node.id())) hold(client, node);
  }
}

Node& OpenFiles::folder_of(const std::string& client) {
  Node* folder = tree_.held().child(client);
  return folder != nullptr ? *folder : tree_.make(tree_.held(), client, {tree_.unused_id(), S_IFDIR});
}

void OpenFiles::hold(const std::string& client, Node& node) {
  Node& folder = folder_of(client);
  const std::string name = std::to_string(node.id());
  if (folder.child(name) == nullptr) tree_.link(node, folder, name);
}

}  // namespace paddock::volume
