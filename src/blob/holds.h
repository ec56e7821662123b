#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

namespace paddock::blob {

// Keeps the garbage collector off what is stored and not yet recorded. Whoever stores a thing holds its name
// first, and lets go once a record names it. Any thread may use this.
class Holds {
 public:
  class Hold {
   public:
    explicit Hold(Holds& holds) : holds_(holds) {}
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

    void add(const std::string& name);

   private:
    Holds& holds_;
    std::set<std::string> names_;
  };

  // Begins before the records are read. It cannot see later ones, so until it ends no hold is let go.
  class Collection {
   public:
    explicit Collection(Holds& holds);
    Collection(const Collection&) = delete;
    Collection& operator=(const Collection&) = delete;
    ~Collection();

    // Nobody can take hold of the name while `remove` runs.
    void unless_held(const std::string& name, const std::function<void()>& remove) const;

   private:
    Holds& holds_;
  };

 private:
  std::mutex mutex_;
  std::map<std::string, std::size_t> holders_;  // A name with none stays while there is a collection.
  std::size_t collections_ = 0;
};

}  // namespace paddock::blob
