#pragma once

#include <map>
#include <set>
#include <string>

#include "volume/tree.h"

namespace paddock::volume {

// Which clients have which files open. When such a file loses its last name, it gets one in each of those
// clients' folders in `held`. So it survives a restart, and still counts against the volume's size.
class OpenFiles {
 public:
  explicit OpenFiles(Tree& tree) : tree_(tree) {}

  void require_room(const std::string& client);
  void open(const std::string& client, Node& node);
  // A new file that the client has open, and that has no name.
  Node& make_draft(const std::string& client, Label label);
  void close(const std::string& client, files::NodeId id);
  // The client has these open, and no others.
  void replace(const std::string& client, const std::set<files::NodeId>& ids);
  void forget(const std::string& client);
  // Before a name of `node` goes.
  void keep_if_open(Node& node);

 private:
  Node& folder_of(const std::string& client);
  void hold(const std::string& client, Node& node);

  Tree& tree_;
  std::map<std::string, std::set<files::NodeId>> by_client_;
};

}  // namespace paddock::volume
