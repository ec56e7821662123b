#pragma once

#include <map>
#include <string>
#include <vector>

#include "sys/ip.h"
#include "sys/keyed_mutex.h"

namespace paddock::egress {

// Asks the operator's name servers. A query is built from a name alone, so nothing else of a guest's can be
// in it.
class Resolver {
 public:
  struct Answer {
    std::vector<sys::IpAddress> addresses;  // IPv4 first.
    std::string message;                    // For `records`: the reply as it came.
    std::string problem;
    bool does_not_exist = false;
  };

  // With no servers, it takes the host's.
  Resolver(Loop& loop, const std::vector<std::string>& servers);

  Task<Answer> addresses(std::string name);
  Task<Answer> records(std::string name, int type);

 private:
  class Lookup;
  struct Known {
    std::vector<sys::IpAddress> addresses;
    Deadline until;
  };

  Loop& loop_;
  std::string servers_;
  sys::KeyedMutex asking_;
  std::map<std::string, Known> cache_;
};

}  // namespace paddock::egress
