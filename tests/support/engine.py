"""The part of a fake decoding engine that keeps its cache, which is the list of tokens that it has seen."""


class ListCacheEngine:
    trims = True

    def new_cache(self):
        return []

    def can_trim(self, cache):
        return self.trims

    def trim(self, cache, count):
        assert self.trims
        del cache[-count:]
