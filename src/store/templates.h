#pragma once

#include "model/template.h"
#include "store/store.h"

// Templates and their releases, pool rules, builds, and the cache of what builds have made.
namespace paddock::store {

Task<std::vector<model::Template>> all_templates(Store& store);
Task<std::vector<model::Release>> all_releases(Store& store);
Task<std::vector<model::PoolRule>> all_pool_rules(Store& store);
void put_template(Changes& changes, const model::Template& record);
void remove_template(Changes& changes, const model::Template& record);
void add_release(Changes& changes, const model::Release& release);
void remove_release(Changes& changes, const model::Release& release);
void put_pool_rule(Changes& changes, const model::PoolRule& rule);
void remove_pool_rule(Changes& changes, const std::string& id);

void put_build(Changes& changes, const model::Build& build, const std::vector<model::BuildLine>& log = {});
Task<std::optional<model::Build>> find_build(Store& store, const std::string& tenant, const std::string& id);
Task<std::optional<std::string>> find_build_log(Store& store, const std::string& tenant,
                                                const std::string& id);
// Newest first.
Task<std::vector<model::Build>> list_builds(Store& store, const std::string& tenant,
                                            const std::optional<std::string>& name,
                                            const std::string& before_id, std::int64_t limit);
Task<std::vector<model::Build>> unfinished_builds(Store& store);

// A stage with no image only says that its key has been seen.
void put_stage(Changes& changes, const std::string& tenant, const std::string& key,
               const model::Stage& stage);
Task<std::optional<model::Stage>> find_stage(Store& store, const std::string& tenant, const std::string& key);
Task<std::vector<model::Stage>> stages_of(Store& store, const std::string& tenant);
void remove_stages(Changes& changes, const std::string& tenant);
void purge_builds(Changes& changes, Time ended_before, Time stages_used_before);

}  // namespace paddock::store
