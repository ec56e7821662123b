"""For a guest, where botocore finds placeholders in its environment. The arguments are S3 keys."""

import sys

import botocore.config
import botocore.session

session = botocore.session.get_session()
config = botocore.config.Config(region_name="eu-west-1", retries={"total_max_attempts": 1})

s3 = session.create_client("s3", endpoint_url="https://api.test", config=config)
for key in sys.argv[1:]:
    s3.put_object(Bucket="bucket", Key=key, Body=key.encode() * 1000, Metadata={"note": "two  spaces"})
    s3.get_object(Bucket="bucket", Key=key, VersionId=key, ResponseContentType="text/plain; a=b")
s3.delete_bucket_cors(Bucket="bucket")

functions = session.create_client("lambda", endpoint_url="https://api.test", config=config)
functions.invoke(
    FunctionName="arn:aws:lambda:eu-west-1:1:function:f", Qualifier="$LATEST", Payload=b"x" * 300_000
)
