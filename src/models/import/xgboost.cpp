// What XGBoost's save_model writes.
#include <math.h>
#include <stdlib.h>

#include "models/import/document.hpp"

namespace kappa::import {

namespace {

// A float holds every category below this.
constexpr int category_end = 1 << 24;

struct Objective {
    const char *name;
    KappaCurve link;
    bool is_binary;
};

constexpr Objective objectives[] = {
    {"reg:squarederror", KAPPA_IDENTITY, false},
    {"reg:linear", KAPPA_IDENTITY, false},
    {"reg:squaredlogerror", KAPPA_IDENTITY, false},
    {"reg:pseudohubererror", KAPPA_IDENTITY, false},
    {"reg:absoluteerror", KAPPA_IDENTITY, false},
    {"reg:quantileerror", KAPPA_IDENTITY, false},
    {"rank:pairwise", KAPPA_IDENTITY, false},
    {"rank:ndcg", KAPPA_IDENTITY, false},
    {"rank:map", KAPPA_IDENTITY, false},
    {"binary:logitraw", KAPPA_IDENTITY, false},
    {"binary:logistic", KAPPA_SIGMOID, true},
    {"binary:hinge", KAPPA_IS_POSITIVE, true},
    {"reg:logistic", KAPPA_SIGMOID, false},
    {"count:poisson", KAPPA_EXP, false},
    {"reg:gamma", KAPPA_EXP, false},
    {"reg:tweedie", KAPPA_EXP, false},
    {"survival:cox", KAPPA_EXP, false},
    {"survival:aft", KAPPA_EXP, false},
    {"multi:softprob", KAPPA_SOFTMAX, false},
    {"multi:softmax", KAPPA_SOFTMAX, false},
};

const Objective &objective_named(const std::string &name) {
    for (const Objective &objective : objectives)
        if (name == objective.name)
            return objective;
    refuse(IMPORT_UNSUPPORTED, "the objective \"%s\"", shown(name).c_str());
}

// A parameter is text, such as "5E-1" or "[5E-1,2E0]".
Numbers parameter_list(const Value &parameter) {
    const char *next = parameter.text.c_str();
    Numbers numbers;

    do {
        char *end;

        take_step();
        next += *next == '[' || *next == ',';
        numbers.push_back(strtof(next, &end));
        if (end == next || (*end && *end != ',' && *end != ']'))
            refuse(IMPORT_DAMAGED, "\"%s\" is not a number", shown(parameter.key).c_str());
        next = end;
    } while (*next == ',');
    return numbers;
}

double parameter(const Value &parameters, const char *name, double otherwise) {
    return parameters.find(name) ? parameter_list(parameters[name])[0] : otherwise;
}

// The file has them as outputs, after the link.
Numbers base_scores(const Value &parameters, KappaCurve link) {
    const int count =
        checked_score_count(fmax(parameter(parameters, "num_class", 0), parameter(parameters, "num_target", 1)));
    Numbers scores = parameter_list(parameters["base_score"]);

    if (scores.size() == 1)
        scores.resize(count, scores[0]);
    require(scores.size() == (size_t)count, "\"base_score\" has the wrong length");
    for (double &score : scores) {
        score = link == KAPPA_SIGMOID ? -logf(1 / (float)score - 1) : link == KAPPA_EXP ? logf((float)score) : score;
        require(!isnan(score), "\"base_score\" does not suit the objective");
    }
    return scores;
}

const Numbers &numbers_of(const Value &object, const char *name, size_t count) {
    if (object[name].numbers.size() != count)
        refuse(IMPORT_DAMAGED, "\"%s\" has the wrong length", name);
    return object[name].numbers;
}

void read_categories(const Value &source, Tree &tree) {
    const Numbers &nodes = source["categories_nodes"].numbers, &categories = source["categories"].numbers;
    const Numbers &starts = numbers_of(source, "categories_segments", nodes.size());
    const Numbers &sizes = numbers_of(source, "categories_sizes", nodes.size());
    double left = (double)categories.size();

    for (size_t i = 0; i < nodes.size(); i++) {
        const int size = whole_number(sizes[i], 0, left + 1, "the size of a set of categories");
        const int start = whole_number(starts[i], 0, (double)categories.size() - size + 1, "the start of a set");

        tree.nodes[whole_number(nodes[i], 0, (double)tree.nodes.size(), "a node")].set = (int)i;
        tree.sets.emplace_back(categories.begin() + start, categories.begin() + start + size);
        left -= size;
    }
    for (const double category : categories)
        whole_number(category, 0, category_end, "a category");
}

Tree read_tree(const Value &source, int feature_count, double weight) {
    const Numbers &lefts = source["left_children"].numbers;
    const size_t count = lefts.size();
    const Numbers &rights = numbers_of(source, "right_children", count);
    const Numbers &features = numbers_of(source, "split_indices", count);
    const Numbers &values = numbers_of(source, "split_conditions", count);
    const Numbers &defaults = numbers_of(source, "default_left", count);
    Tree tree;

    if (parameter(source["tree_param"], "size_leaf_vector", 0) > 1)
        refuse(IMPORT_UNSUPPORTED, "multi_strategy=\"multi_output_tree\"");
    tree.nodes.resize(count);
    for (size_t i = 0; i < count; i++) {
        Node &node = tree.nodes[i];

        node.left = whole_number(lefts[i], -1, (double)count, "a node's child");
        if (node.left < 0) {
            node.value = values[i] * weight;
            continue;
        }
        node.right = whole_number(rights[i], 0, (double)count, "a node's child");
        node.missing_goes_left = defaults[i] != 0;
        // XGBoost goes left below the threshold.
        node.value = nextafter(values[i], -INFINITY);
        // A node that pruning has removed keeps its place, with this for its feature.
        if (features[i] != INT32_MAX)
            node.feature = whole_number(features[i], 0, feature_count, "a split's feature");
    }
    if (source.find("categories_nodes"))
        read_categories(source, tree);
    return tree;
}

// After early stopping, XGBClassifier and its kin predict with the best round's trees, and a Booster with all.
size_t trees_in_use(const Value &learner, const Value &model, size_t score_count) {
    const Value *attributes = learner.find("attributes");
    const size_t count = model["trees"].items.size();

    if (!attributes || !attributes->find("scikit_learn") || !attributes->find("best_iteration"))
        return count;

    const double rounds = parameter(*attributes, "best_iteration", 0) + 1;
    const double wanted = rounds * (double)score_count * parameter(model["gbtree_model_param"], "num_parallel_tree", 1);

    return whole_number(fmin(wanted, (double)count), 0, INT32_MAX, "\"best_iteration\"");
}

// DART's stand beside the model, and from XGBoost 3.3 on inside it. Trees that were added without dropout have none.
Numbers tree_weights(const Value &booster, const Value &model) {
    const Value *listed = booster.find("weight_drop") ? booster.find("weight_drop") : model.find("weight_drop");
    Numbers weights = listed ? listed->numbers : Numbers();

    require(weights.size() <= model["trees"].items.size(), "\"weight_drop\" has the wrong length");
    weights.resize(model["trees"].items.size(), 1);
    return weights;
}

void read_trees(const Value &learner, const Value &booster, Description &description) {
    const Value &model = (booster.find("gbtree") ? booster["gbtree"] : booster)["model"];
    const std::vector<Value> &trees = model["trees"].items;
    const Numbers &scores = numbers_of(model, "tree_info", trees.size());
    const Numbers weights = tree_weights(booster, model);
    const size_t count = trees_in_use(learner, model, description.score_count());

    for (size_t i = 0; i < count; i++) {
        description.trees.push_back(read_tree(trees[i], description.feature_count, weights[i]));
        description.trees.back().score =
            whole_number(scores[i], 0, (double)description.score_count(), "a tree's class");
    }
}

// The biases follow the weights, and a missing feature adds nothing.
void read_linear(const Value &model, Description &description) {
    const size_t count = description.feature_count * description.score_count();
    const Numbers &weights = numbers_of(model, "weights", count + description.score_count());
    Layer layer = {Numbers(weights.data(), weights.data() + count), description.base_scores};

    for (size_t k = 0; k < layer.biases.size(); k++)
        layer.biases[k] += weights[count + k];
    description.scalings.push_back({KAPPA_FILL_MISSING, Numbers(description.feature_count)});
    description.layers.push_back(std::move(layer));
}

// From 3.4 on, XGBoost keeps a row's quantiles from crossing.
bool sorts_outputs(const Value &document, const Objective &objective) {
    return objective.name == std::string_view("reg:quantileerror") && document["version"].numbers >= Numbers{3, 4};
}

} // namespace

Description read_xgboost(std::string_view file, bool is_binary) {
    // These are two thirds of a file.
    const Names unused = {"base_weights", "loss_changes", "parents", "split_type", "sum_hessian"};
    const Value document = read_document(file, is_binary, unused);

    if (!document.find("learner"))
        refuse(IMPORT_UNRECOGNISED, document.find("tree_info") ? "it is from LightGBM's dump_model"
                                                               : "it is JSON, but not from XGBoost's save_model");

    const Value &learner = document["learner"], &booster = learner["gradient_booster"];
    const Value &parameters = learner["learner_model_param"];
    const Objective &objective = objective_named(learner["objective"]["name"].text);
    const std::string &kind = booster["name"].text;
    Description description;

    description.flags = KAPPA_MODEL_IS_SINGLE;
    description.feature_count = checked_feature_count(parameter_list(parameters["num_feature"])[0]);
    description.base_scores = base_scores(parameters, objective.link);
    description.link = objective.link;
    if (description.score_count() > 1)
        description.answer = answer_for(description.score_count(), objective.link == KAPPA_SOFTMAX);
    else if (objective.is_binary)
        description.flags |= KAPPA_MODEL_COMPLEMENTS;
    if (sorts_outputs(document, objective))
        description.flags |= KAPPA_MODEL_SORTS;
    if (kind == "gblinear")
        read_linear(booster["model"], description);
    else if (kind == "gbtree" || kind == "dart")
        read_trees(learner, booster, description);
    else
        refuse(IMPORT_UNSUPPORTED, "the booster \"%s\"", shown(kind).c_str());
    return description;
}

} // namespace kappa::import
