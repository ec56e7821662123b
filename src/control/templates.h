#pragma once

#include "control/quotas.h"
#include "model/workshop.h"
#include "store/changes.h"

namespace paddock::control {

// A template with its releases, newest first. A built-in one has no tenant, and one release once it is made.
struct TemplateStatus {
  model::Template record;
  std::vector<model::Release> releases;
};

struct PoolStatus {
  model::PoolRule rule;
  model::Size size;
  std::size_t ready = 0;
};

// Each tenant's templates, releases, tags and pool rules. All are in memory too, so no create asks the store.
// What is missing, or another tenant's, is an error.
class Templates {
 public:
  explicit Templates(Commons& commons) : commons_(commons) {}

  Task<> start();
  // Tells the node what the pool rules come to. First call it once the node has cleared what a crash left.
  void apply_pools();

  model::TemplateSource choose(const std::string& tenant, const std::string& reference) const;

  Task<TemplateStatus> create(std::string tenant, std::string name, std::optional<std::string> description);
  Task<> create_if_missing(std::string tenant, std::string name);
  // Also if it is built in.
  bool has(const std::string& tenant, const std::string& name) const;
  Task<TemplateStatus> describe(std::string tenant, std::string name, std::optional<std::string> description);
  // With its releases. Throws while a pool rule names it. Sandboxes and snapshots keep what they lie on.
  Task<> remove(std::string tenant, std::string name);
  TemplateStatus get(const std::string& tenant, const std::string& name) const;
  // By name, with the built-in ones.
  std::vector<TemplateStatus> list(const std::string& tenant, const std::string& after_name,
                                   std::size_t limit) const;

  // `which` is a release's id, or any reference to it.
  model::Release release(const std::string& tenant, const std::string& which) const;
  // Null if the template has none with that digest.
  std::shared_ptr<const model::Release> find_release(const std::string& tenant, const std::string& name,
                                                     const std::string& digest) const;
  // Adds it, unless its digest is there, makes its template if need be, and moves the build's tags.
  // `record` adds to the same commit.
  using Recorder = std::function<void(const model::Release&, store::Changes&)>;
  Task<> publish(model::Release release, const model::Build& build, const Recorder& record);
  // With its tags.
  Task<> remove_release(std::string tenant, std::string which);
  Task<> set_tag(std::string tenant, std::string which, std::string tag);
  Task<> remove_tag(std::string tenant, std::string which, std::string tag);
  // Moves `tags` to the build that `from` stands for, and returns its id.
  Task<std::string> copy_tag(std::string tenant, std::string name, std::string from,
                             std::vector<std::string> tags);
  // Those that it has.
  Task<> remove_tags(std::string tenant, std::string name, std::vector<std::string> tags);
  // Removes the releases that have no tag and no pool rule, and the cache of steps. Returns those releases.
  Task<std::vector<model::Release>> prune(std::string tenant, bool dry_run);

  // Replaces the rule for the same reference and size, whose id it then keeps.
  Task<PoolStatus> set_pool(model::PoolRule rule);
  Task<> remove_pool(std::string tenant, std::string id);
  std::vector<PoolStatus> pools(const std::string& tenant) const;

  // The tenant's own.
  std::vector<std::string> names(const std::string& tenant) const;
  // With the cache of steps. What is shared counts once.
  Task<std::uint64_t> bytes_of(std::string tenant) const;
  void forget_tenant(const std::string& tenant);

 private:
  using ReleasePointer = std::shared_ptr<const model::Release>;
  struct Entry {
    // Brings the record's builds and taggings in line with its releases and tags.
    void reconcile_builds();
    // A build's UUID serves as a tag too.
    std::optional<std::string> build_tagged(const std::string& tag) const;
    void tag(const std::string& build_id, const std::vector<std::string>& tags);

    model::Template record;
    std::map<std::string, ReleasePointer> releases;  // By id, so oldest first.
  };
  struct Shelf {
    std::map<std::string, Entry> templates;
    std::map<std::string, model::PoolRule> pools;
  };

  const Shelf& shelf_of(const std::string& tenant) const;
  const Entry& find(const std::string& tenant, const std::string& name) const;
  ReleasePointer find_release(const std::string& tenant, const std::string& which) const;
  Entry new_entry(const std::string& tenant, const std::string& name) const;
  TemplateStatus built_in_status(std::string_view name) const;
  // Records `entry` as the template's new state, with all its releases.
  Task<> commit(Entry entry, store::Changes changes);
  void note_changes(const std::vector<ReleasePointer>& removed);
  static Error in_pool(const model::PoolRule& rule);
  const model::PoolRule* pool_of(const model::Release& release) const;
  PoolStatus status_of(const model::PoolRule& rule) const;
  std::optional<model::Shape> shape_of(const model::PoolRule& rule) const;

  Commons& commons_;
  std::map<std::string, Shelf> shelves_;  // By tenant.
  sys::KeyedMutex locks_;                 // The same.
};

// 1 to 128 lower-case letters, digits, `.`, `_` and `-`, and not a built-in one's.
void validate_template_name(const std::string& name);
void validate_tag(const std::string& tag);

}  // namespace paddock::control
