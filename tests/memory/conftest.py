from tests.heap import frozen_heap as frozen_heap
