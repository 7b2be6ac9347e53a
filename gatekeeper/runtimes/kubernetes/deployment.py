"""A Deployment at one moment, read as instances: one for each pod template that it has had.

The present template has the lane's place. Earlier ones are retired, and last as long as Kubernetes
keeps their ReplicaSets.
"""

import json
from copy import deepcopy
from functools import cached_property

from gatekeeper.recipes.formats.pod import Json, engine_in, engine_port, recipe_of
from gatekeeper.recipes.recipe import Placement, Recipe
from gatekeeper.runtimes.base import Instance, Obstacle
from gatekeeper.runtimes.kubernetes.pods import Pod, engine_state
from gates.common.digests import digest

# Annotations that name a template, so that they lapse when someone else edits it.
MADE_BY = "lane-gatekeeper/made-by"
RETIRED = "lane-gatekeeper/retired"
# The fields of its spec that a job has changed for a while, each with its own value and ours.
HELD = "lane-gatekeeper/held"
ROLLING_TO = "lane-gatekeeper/rolling-to"  # the template that those fields were changed for


def template_id(owner: Json) -> str:
    return digest(_template(owner))[:16]


class Deployment:
    def __init__(
        self, document: Json, replica_sets: list[Json], pods: list[Json], container: str | None
    ) -> None:
        self.document = document
        self.id = template_id(document)
        self.name: str = document["metadata"]["name"]
        self.replicas: int = document["spec"]["replicas"]
        self.template: Json = document["spec"]["template"]
        self.annotations: dict[str, str] = document["metadata"].get("annotations", {})
        self.container: str = engine_in(self.template["spec"], container)["name"]
        sets = _owned(replica_sets, [document])
        self.templates = {template_id(each): _template(each) for each in sets}
        self.replica_sets = {template_id(each): each for each in sets}
        self._template_ids = {
            pod["metadata"]["name"]: template_id(each)
            for each in sets
            for pod in _owned(pods, [each])
        }
        self.all_pods = self._living(_owned(pods, sets))
        self.staying = [pod for pod in self.all_pods if not pod.leaving]
        self.pods = [pod for pod in self.staying if self._template_ids[pod.name] == self.id]

    @property
    def is_held(self) -> bool:
        return HELD in self.annotations

    @cached_property
    def own_spec(self) -> Json:
        """Returns its spec without what a job holds. A field that someone has edited stays so."""
        spec = dict(self.document["spec"])
        for name, (own, ours) in json.loads(self.annotations.get(HELD, "{}")).items():
            spec[name] = own if spec.get(name) == ours else spec.get(name)
        return spec

    @property
    def is_heard(self) -> bool:
        """Tells whether the cluster has acted on its latest change."""
        return is_heard(self.document)

    @property
    def vacant(self) -> bool:
        return not self.replicas and self.annotations.get(RETIRED) == self.id

    @property
    def empty(self) -> bool:
        """Tells whether its pods are gone, and no other is on its way."""
        return self.is_heard and not (self.document["status"].get("replicas") or self.all_pods)

    @cached_property
    def recipe(self) -> Recipe:
        return self._recipe(self.template, self.pods[0].node if self.pods else None)

    def instances(self, url: str) -> list[Instance]:
        run, _, made = self.annotations.get(MADE_BY, "").partition(" ")
        pods, port = self.pods if self.replicas else [], engine_port(self.recipe)
        state = engine_state(pods)
        if state["exit_code"] is None and not (state["obstacle"] and state["obstacle"].fault):
            state["obstacle"] = self.unsettled or state["obstacle"]
        state["running"] &= not state["obstacle"]
        present = Instance(
            id=self.id,
            role="retired" if self.vacant else "lane",
            url=url,
            recipe=self.recipe,
            made_by=run if made == self.id else None,
            is_mid_roll=self.annotations.get(ROLLING_TO) == self.id,
            stopped_by_request=not self.replicas,
            replicas={pod.name: pod.url(port) for pod in pods},
            ready=passes_probe(self.recipe, pods),
            unprobed=not has_probe(self.recipe),
            **state,
        )
        earlier = [
            Instance(
                key,
                "retired",
                url,
                self._recipe(template, None),
                running=False,
                boot=0,
                stopped_by_request=True,
            )
            for key, template in self.templates.items()
            if key != self.id
        ]
        return [present, *earlier]

    def replica_instances(self) -> list[Instance]:
        return [self._replica(pod, self._template_ids[pod.name]) for pod in self.staying]

    def changed(
        self,
        replicas: int,
        template: Json | None = None,
        notes: dict[str, str] | None = None,
        held: Json | None = None,
    ) -> Json:
        """Returns a changed copy, whose resourceVersion makes the write conditional.

        The fields in `held` have those values until the next change.
        """
        document = deepcopy(self.document)
        own = self.own_spec | {"replicas": replicas, "template": template or self.template}
        document["spec"] = own | (held or {})
        lapsed = (RETIRED, HELD) if held else (RETIRED, HELD, ROLLING_TO)
        kept = {key: value for key, value in self.annotations.items() if key not in lapsed}
        if held:
            kept[HELD] = json.dumps({name: [own.get(name), ours] for name, ours in held.items()})
        document["metadata"]["annotations"] = kept | (notes or {})
        return document

    def _replica(self, pod: Pod, template_id: str) -> Instance:
        recipe = self._recipe(self.templates[template_id], pod.node)
        return Instance(
            id=pod.name,
            role="lane",
            url=pod.url(engine_port(recipe)),
            recipe=recipe,
            replica_of=template_id,
            ready=passes_probe(recipe, [pod]),
            unprobed=not has_probe(recipe),
            **engine_state([pod]),
        )

    @property
    def unsettled(self) -> Obstacle | None:
        if not self.replicas or len(self.staying) == len(self.pods) == self.replicas:
            return None
        conditions = self.document["status"].get("conditions", [])
        refusals = [each["message"] for each in conditions if each["type"] == "ReplicaFailure"]
        cause = refusals[0] if refusals else "a rollout is under way"
        count = f"{len(self.pods)} of its {self.replicas} pods"
        return Obstacle(f"the Deployment {self.name} has {count} ({cause})", fault=bool(refusals))

    def _recipe(self, template: Json, node: str | None) -> Recipe:
        return recipe_of(template["spec"], self.container, Placement(name=self.name, node=node))

    def _living(self, documents: list[Json]) -> list[Pod]:
        """Returns them in the order in which a ReplicaSet gives them up: unready, then newest."""
        pods = (Pod(each, self.container) for each in documents)
        living = (pod for pod in pods if not pod.finished)
        return sorted(living, key=lambda pod: (pod.ready, -pod.created, pod.name))


def is_heard(owner: Json) -> bool:
    return bool(owner["status"].get("observedGeneration", 0) >= owner["metadata"]["generation"])


def has_probe(recipe: Recipe) -> bool:
    return "readinessProbe" in recipe.options["container"]


def passes_probe(recipe: Recipe, pods: list[Pod]) -> bool:
    """Tells whether a probe calls them ready. Without one, Kubernetes calls anything ready."""
    return has_probe(recipe) and bool(pods) and all(pod.ready for pod in pods)


def _template(owner: Json) -> Json:
    template: Json = owner["spec"]["template"]
    labels = {k: v for k, v in template["metadata"]["labels"].items() if k != "pod-template-hash"}
    return template | {"metadata": template["metadata"] | {"labels": labels}}


def _owned(documents: list[Json], owners: list[Json]) -> list[Json]:
    ids = {owner["metadata"]["uid"] for owner in owners}
    return [
        each
        for each in documents
        if any(owner["uid"] in ids for owner in each["metadata"].get("ownerReferences", []))
    ]
