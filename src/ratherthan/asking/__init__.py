"""`ask`: does the model rely on this?"""
