import path from 'node:path';
import test from 'ava';
import {basename, dirname, extname, isWithin, join, relative, resolve} from '#source/storage/location.js';

test('a URL keeps its scheme and bucket, and has one spelling', t => {
	t.is(join('s3://bucket', 'run', 'step_1/'), 's3://bucket/run/step_1');
	t.is(join('s3://bucket/run', '../..'), 's3://bucket');
	t.is(resolve('/tmp', 'S3://bucket//run/./'), 's3://bucket/run');
	t.is(resolve('s3://bucket/run', 'step_1'), 's3://bucket/run/step_1');
	const parents = ['s3://b/run/a.pt', 's3://b/run', 's3://b'].map(url => dirname(url));
	t.deepEqual(parents, ['s3://b/run', 's3://b', 's3://b']);
	t.deepEqual([basename('s3://b/run/a.pt'), extname('s3://b/a.pt'), extname('s3://my.bucket')], ['a.pt', '.pt', '']);
	t.is(relative('s3://b/run/step_1', 's3://b/run/step_2/a'), '../step_2/a');
	t.is(relative('/run', 's3://b/run'), 's3://b/run');
});

test('a local path is treated as node:path treats it', t => {
	for (const name of ['/a/b/', 'a/../b', '/', '.', 'c:d', 's3:/b']) {
		t.is(join(name, 'x'), path.join(name, 'x'));
		t.is(dirname(name), path.dirname(name));
		t.is(resolve(name), path.resolve(name));
	}
});

test('a name that only begins alike, or is in another bucket, is not within', t => {
	t.true(isWithin('s3://b/run/a', 's3://b/run') && isWithin('s3://b/run', 's3://b') && isWithin('/run', '/run'));
	t.false(isWithin('s3://b/run2', 's3://b/run'));
	t.false(isWithin('s3://b2/run', 's3://b'));
	t.false(isWithin('s3://b/run', '/'));
	t.false(isWithin('/run2', '/run'));
});

test('a URL that no back end serves is refused', t => {
	t.throws(() => resolve('gs://bucket/run'), {code: 'unsupported-scheme', message: /AWS_ENDPOINT_URL/});
	t.throws(() => resolve('https://host/model'), {code: 'unsupported-scheme'});
	t.throws(() => resolve('s3:///run'), {code: 'invalid-url'});
});
