// The plugin beside this file bundles it in place of Ink's own caches.

/** A `Map` that starts afresh when it is full. A frame or two then refills it with what is on the screen. */
export class BoundedCache extends Map {
	set(key, value) {
		if (this.size >= 4000) {
			this.clear();
		}

		return super.set(key, value);
	}
}
