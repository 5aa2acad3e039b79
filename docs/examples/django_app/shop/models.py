from django.db import models


class Supplier(models.Model):
    name = models.CharField(primary_key=True, max_length=100)
    price = models.FloatField()
    days = models.IntegerField()


class Report(models.Model):
    run_id = models.CharField(primary_key=True, max_length=128)
    visitor = models.CharField(max_length=200, db_index=True)
    goal = models.TextField()
    status = models.CharField(max_length=20)
    text = models.TextField()
    saved_at = models.DateTimeField(auto_now=True)
