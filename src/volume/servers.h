#pragma once

#include <map>
#include <memory>
#include <string>

#include "sys/keyed_mutex.h"
#include "sys/stream.h"
#include "sys/workers.h"
#include "volume/folder.h"
#include "volume/main.h"
#include "volume/visitor.h"

namespace paddock::volume {

// The volumes on this machine, and the jailed process that serves each one while it is in use.
class Servers {
 public:
  Servers(Loop& loop, fs::path folder);
  ~Servers();

  Task<> stop() { return tasks_.stop(); }

  Task<> create(std::string id, std::uint64_t size_bytes);
  // Safe to repeat.
  Task<> remove(std::string id);
  Task<std::vector<std::uint64_t>> used_bytes(std::vector<std::string> ids);

  // A stream of link/volume_protocol.h, which ends if the process does. It replaces the client's earlier one.
  Task<std::shared_ptr<sys::Duplex>> connect(std::string id, std::string client, bool read_only);
  Task<Visitor> visit(std::string id, bool read_only);
  // Frees what was kept for a client that will not be back.
  Task<> forget(std::string id, std::string client);

 private:
  struct Running;

  Folder folder_of(const std::string& id) const { return {folder_ / id}; }
  Task<std::shared_ptr<Running>> find_or_start(const std::string& id);
  Task<std::shared_ptr<sys::Duplex>> greet(std::string id, std::string client, Purpose purpose);
  void end_spare_server();
  Task<> watch(std::string id, std::shared_ptr<Running> running);

  Loop& loop_;
  fs::path folder_;
  // Their own, as a volume's disk may be slow. A removal takes long, and holds up no start.
  sys::Workers workers_{2};
  sys::Workers remover_{1};
  sys::Fd program_;
  std::map<std::string, std::shared_ptr<Running>> running_;
  sys::KeyedMutex locks_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::volume
