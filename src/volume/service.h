#pragma once

#include <map>
#include <string>

#include "link/byte_queue.h"
#include "volume/journal.h"
#include "volume/main.h"
#include "volume/open_files.h"

namespace paddock::volume {

// Who is asking, by the host's word.
struct Client {
  bool is_visitor() const { return name.starts_with(kVisitorPrefix); }

  std::string name;  // A sandbox's id, or a visitor's.
  bool read_only = true;
};

// Answers the requests of link/volume_protocol.h, one at a time. Every field of them is hostile.
class Service {
 public:
  // `data` is the volume's folder of that name.
  Service(sys::Fd data, std::uint64_t size_bytes);

  void answer(const Client& client, const files::Request& request, link::ByteQueue& replies);
  // It will never be back.
  void forget(const std::string& client);

 private:
  struct Answer {
    files::Attributes attributes;
    std::uint64_t count = 0;
    std::string data;
  };

  Answer answer_query(const Client& client, const files::Request& request);
  Answer change_once(const Client& client, const files::Request& request);
  Answer change_for_visitor(const Client& client, const files::Request& request);
  Node& finish_draft(const Client& client, const files::Request& request);
  Journal::Record plan(const files::Request& request);
  std::size_t carry_out(const files::Request& request, files::NodeId subject);
  void make(const files::Request& request, files::NodeId id);
  void change_attributes(const files::RequestHead& head);
  void remove(const files::Request& request);
  void rename(const files::Request& request);

  void finish_journals();
  void forget_visitors();
  std::uint64_t state_of(const Journal::Record& record);
  Node& require(files::NodeId id);
  Node& require_folder(files::NodeId id);
  void note_usage();

  sys::Fd data_;
  Tree tree_;
  OpenFiles open_files_;
  sys::Fd journals_folder_;
  std::map<std::string, Journal> journals_;
  sys::Fd usage_file_;
  std::uint64_t noted_usage_ = 0;
};

}  // namespace paddock::volume
