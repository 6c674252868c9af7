// The thread that makes every request to a bucket.
export {};
